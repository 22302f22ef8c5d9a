/* Files: writing them whole, finding them, telling whether they have changed, and CSV's quoting. */
#include <csv.h>
#include <glob.h>
#include <lualib.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

#include "core/output_file.h"
#include "native/binding.h"

static ml_status write_string(FILE *file, void *L) {
  size_t length;
  const char *content = lua_tolstring(L, 2, &length);
  fwrite(content, 1, length, file);
  return ML_OK;
}

static int write_file(lua_State *L) {
  const char *path = mlua_check_text(L, 1, "the path");
  luaL_checktype(L, 2, LUA_TSTRING);
  mlua_check(L, ml_write_file(path, write_string, L));
  return 0;
}

static int check_output(lua_State *L) {
  mlua_check(L, ml_check_output_file(mlua_check_text(L, 1, "the path")));
  return 0;
}

static int compare_versions(const void *left, const void *right) {
  return strverscmp(*(char *const *)left, *(char *const *)right);
}

/* In an order that no locale changes, and in which rank2 comes before rank10. */
static int find_files(lua_State *L) {
  const char *pattern = mlua_check_text(L, 1, "the pattern");
  lua_newtable(L);
  glob_t found;
  int status = glob(pattern, GLOB_NOSORT, NULL, &found);
  if (status == 0) {
    qsort((void *)found.gl_pathv, found.gl_pathc, sizeof *found.gl_pathv, compare_versions);
    for (size_t i = 0; i < found.gl_pathc; i++) {
      lua_pushstring(L, found.gl_pathv[i]);
      mlua_append(L);
    }
  }
  globfree(&found);
  if (status == GLOB_NOSPACE) mlua_raise(L, "out of memory");
  return 1;
}

/* The time is that of the last change of status, which no program can set back. */
static int file_stamp(lua_State *L) {
  struct stat file;
  if (stat(mlua_check_text(L, 1, "the path"), &file) != 0 || !S_ISREG(file.st_mode)) return 0;
  char stamp[sizeof "18446744073709551615 " * 4];
  snprintf(stamp, sizeof stamp, "%ju %jd %jd.%09ld", (uintmax_t)file.st_ino, (intmax_t)file.st_size,
           (intmax_t)file.st_ctim.tv_sec, file.st_ctim.tv_nsec);
  lua_pushstring(L, stamp);
  return 1;
}

static int is_same_file(lua_State *L) {
  struct stat a, b;
  lua_pushboolean(L, stat(mlua_check_text(L, 1, "a path"), &a) == 0 &&
                         stat(mlua_check_text(L, 2, "a path"), &b) == 0 && a.st_dev == b.st_dev &&
                         a.st_ino == b.st_ino);
  return 1;
}

static int path_of(lua_State *L) {
  FILE **file = (FILE **)luaL_checkudata(L, 1, LUA_FILEHANDLE);
  luaL_argcheck(L, *file, 1, "the file is closed");
  lua_pushfstring(L, "/proc/self/fd/%d", fileno(*file));
  return 1;
}

static int checksum(lua_State *L) {
  size_t length;
  const char *text = luaL_checklstring(L, 1, &length);
  lua_pushnumber(L, (double)crc32_z(0, (const Bytef *)text, length));
  return 1;
}

static int csv_quote(lua_State *L) {
  size_t length;
  const char *text = luaL_checklstring(L, 1, &length);
  size_t quoted_length = csv_write(NULL, 0, text, length);
  char *quoted = lua_newuserdata(L, quoted_length);
  csv_write(quoted, quoted_length, text, length);
  lua_pushlstring(L, quoted, quoted_length);
  return 1;
}

void mlua_add_files(lua_State *L) {
  static const mlua_function internal[] = {
      {"write_file", write_file}, {"check_output", check_output}, {"find_files", find_files},
      {"file_stamp", file_stamp}, {"is_same_file", is_same_file}, {"checksum", checksum},
      {"csv_quote", csv_quote},   {"path_of", path_of},           {0}};
  mlua_add_functions(L, "internal", internal);
}
