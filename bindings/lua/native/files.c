/* Files: finding them, telling whether they are the same or have changed, seeing what one holds,
 * replacing it whole or not at all, and keeping a record of those that were read. */
#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <lualib.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "core/error.h"
#include "core/intern.h"
#include "core/output_file.h"
#include "core/unwinding.h"
#include "format/formats.h"
#include "format/lines.h"
#include "format/ranks/listing.h"
#include "native/binding.h"

static int compare_versions(const void *left, const void *right) {
  return strverscmp(*(char *const *)left, *(char *const *)right);
}

/* Left to itself, glob passes over a folder that it had no memory to open. */
static int lacked_memory(const char *folder, int error) {
  (void)folder;
  return error == ENOMEM;
}

/* In an order that no locale changes, and in which rank2 comes before rank10. */
static int find_files(lua_State *L) {
  const char *pattern = mlua_check_text(L, 1, "the pattern");
  lua_newtable(L);
  ML_RELEASED_BY(globfree) glob_t found = {0};
  int status = glob(pattern, GLOB_NOSORT, lacked_memory, &found);
  if (status == GLOB_NOMATCH) return 1;
  if (status != 0) mlua_check(L, ml_fail_no_host_memory());
  qsort((void *)found.gl_pathv, found.gl_pathc, sizeof *found.gl_pathv, compare_versions);
  for (size_t i = 0; i < found.gl_pathc; i++) mlua_append_text(L, found.gl_pathv[i]);
  return 1;
}

/* Text that changes whenever a file does. It is empty for what is not a regular file. */
typedef struct status_stamp {
  char text[sizeof "18446744073709551615 " * 4];
} status_stamp;

/* The time is that of the last change of status, which no program can set back. */
static status_stamp stamp_of(const char *path) {
  status_stamp stamp = {""};
  struct stat file;
  if (stat(path, &file) == 0 && S_ISREG(file.st_mode))
    snprintf(stamp.text, sizeof stamp.text, "%ju %jd %jd.%09ld", (uintmax_t)file.st_ino,
             (intmax_t)file.st_size, (intmax_t)file.st_ctim.tv_sec, file.st_ctim.tv_nsec);
  return stamp;
}

static int file_stamp(lua_State *L) {
  status_stamp stamp = stamp_of(mlua_check_text(L, 1, "the path"));
  lua_pushstring(L, stamp.text);
  return *stamp.text != '\0';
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

static int recording_format(lua_State *L) {
  const char *path = mlua_check_text(L, 1, "the path");
  ml_file_limits limits = mlua_check_file_limits(L, 2);
  ml_input input;
  const ml_format *format;
  ml_status status = ml_input_open(path, limits, &input);
  if (status == ML_OK) status = ml_identify(&input, &format);
  bool is_foreign =
      status == ML_OK && format->is_foreign && format->is_foreign(ml_input_text(&input));
  ml_input_close(&input);
  if (status != ML_OK) return 0;
  lua_pushstring(L, format->name);
  lua_pushboolean(L, is_foreign);
  return 2;
}

static int checksum_ranks(lua_State *L) {
  ml_input folder = {.name = mlua_check_text(L, 1, "the path"),
                     .limits = mlua_check_file_limits(L, 2),
                     .is_folder = true};
  uint32_t sum;
  ml_status status = ml_checksum_ranks(&folder, &sum);
  lua_pushnumber(L, sum);
  return status == ML_OK;
}

/* ---- The files that this process has read, or looked for ---- */

typedef struct input {
  uint64_t last_read; /* A value of `read_count`. */
  status_stamp stamp; /* As the file was then. */
  bool is_own;        /* This process has made it, or replaced all that it held. */
} input;

/* Policies add to the record from Lua states and threads of their own. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ml_interner paths;
static ML_ARRAY(input) inputs; /* By the number of the path. */
static uint64_t read_count;

static ml_status add(const char *path, bool is_written) {
  uint32_t number;
  ML_TRY(ml_array_reserve(&inputs, 1));
  ML_TRY(ml_intern(&paths, path, &number));
  input *entry = &inputs.items[number];
  if (number == inputs.count) inputs.items[inputs.count++] = (input){0};
  if (is_written)
    entry->is_own = true;
  else
    *entry = (input){++read_count, stamp_of(path), entry->is_own};
  return ML_OK;
}

/* A path is made absolute, since a script may change folder. Its links stay, since they may change
 * too. */
static void note_use(lua_State *L, const char *path, bool is_written) {
  char folder[PATH_MAX], absolute[2 * PATH_MAX];
  if (*path != '/' && getcwd(folder, sizeof folder)) {
    snprintf(absolute, sizeof absolute, "%s/%s", folder, path);
    path = absolute;
  }
  pthread_mutex_lock(&lock);
  ml_status status = add(path, is_written);
  pthread_mutex_unlock(&lock);
  mlua_check(L, status);
}

void mlua_note_input(lua_State *L, const char *path) { note_use(L, path, false); }

static int note(lua_State *L) {
  if (lua_type(L, 1) == LUA_TSTRING) note_use(L, lua_tostring(L, 1), lua_toboolean(L, 2));
  return 0;
}

/* Each wrapper ends in a tail call, so that Lua's messages still name the caller's line. */
static const char wrappers[] =
    "local note = ...\n"
    "local function watch(owner, name, has_mode)\n"
    "  local original = owner[name]\n"
    "  owner[name] = function(...)\n"
    "    local path, mode = ...\n"
    "    local only_writes = has_mode and type(mode) == 'string' and not mode:find '^r'\n"
    "      and not mode:find '^a.?%+'\n"
    "    if not only_writes then note(path) elseif mode:find '^w' then note(path, true) end\n"
    "    return original(...)\n"
    "  end\n"
    "end\n"
    "watch(io, 'open', true) watch(io, 'lines') watch(io, 'input')\n"
    "watch(_G, 'dofile') watch(_G, 'loadfile')\n"
    "table.insert(package.loaders, 2, function(name)\n"
    "  note(package.searchpath(name, package.path) or package.searchpath(name, package.cpath))\n"
    "end)\n";

int mlua_watch_inputs(lua_State *L) {
  if (luaL_loadbuffer(L, wrappers, sizeof wrappers - 1, MLUA_OWN_CHUNK "inputs")) lua_error(L);
  lua_pushcfunction(L, note);
  lua_call(L, 1, 0);
  return 0;
}

static int mark(lua_State *L) {
  pthread_mutex_lock(&lock);
  uint64_t count = read_count;
  pthread_mutex_unlock(&lock);
  lua_pushnumber(L, (double)count);
  return 1;
}

/* The path of an input, or null past the last. Lua may raise, so it is not called under the lock.
 */
static const char *copy_input(size_t number, input *copy) {
  pthread_mutex_lock(&lock);
  const char *path = number < inputs.count ? paths.strings.items[number] : NULL;
  if (path) *copy = inputs.items[number];
  pthread_mutex_unlock(&lock);
  return path;
}

static int since(lua_State *L) {
  uint64_t start = mlua_check_whole(L, 1, "the mark");
  lua_newtable(L);
  input each;
  const char *path;
  for (size_t number = 0; (path = copy_input(number, &each)); number++)
    if (each.last_read > start) mlua_set_text(L, path, each.stamp.text);
  return 1;
}

static int written(lua_State *L) {
  lua_newtable(L);
  input each;
  const char *path;
  for (size_t number = 0; (path = copy_input(number, &each)); number++)
    if (each.is_own) mlua_set_boolean(L, path, true);
  return 1;
}

void mlua_add_files(lua_State *L) {
  static const luaL_Reg internal[] = {{"find_files", find_files},
                                      {"file_stamp", file_stamp},
                                      {"is_same_file", is_same_file},
                                      {"checksum", checksum},
                                      {"checksum_ranks", checksum_ranks},
                                      {"path_of", path_of},
                                      {"write_file", write_file},
                                      {"check_output", check_output},
                                      {"recording_format", recording_format},
                                      {0}};
  static const luaL_Reg of_inputs[] = {{"note", note},       {"watch", mlua_watch_inputs},
                                       {"mark", mark},       {"since", since},
                                       {"written", written}, {0}};
  mlua_add_functions(L, "internal", internal);
  mlua_add_functions(L, "internal.inputs", of_inputs);
}
