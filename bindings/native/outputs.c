/* Writing files whole or not at all. */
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

void mlua_add_outputs(lua_State *L) {
  static const mlua_function internal[] = {
      {"write_file", write_file}, {"check_output", check_output}, {0}};
  mlua_add_functions(L, "internal", internal);
}
