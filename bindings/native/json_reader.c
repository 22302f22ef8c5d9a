/* Reads JSON into Lua values. A null is NaN, which is how a number that is not finite is written.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <yajl/yajl_parse.h>

#include "native/binding.h"

enum { OBJECT_METATABLE = 2 };

/* Beneath the value that is being read, the stack has each open table, and its key if it is an
 * object. Beneath them all is a list for the whole text's one value. */
static int store(lua_State *L) {
  if (lua_istable(L, -2))
    mlua_append(L);
  else
    lua_rawset(L, -3);
  return true;
}

static int read_null(void *L) {
  lua_pushnumber(L, NAN);
  return store(L);
}

static int read_boolean(void *L, int value) {
  lua_pushboolean(L, value);
  return store(L);
}

static int read_number(void *L, const char *digits, size_t length) {
  lua_pushlstring(L, digits, length);
  lua_pushnumber(L, strtod(lua_tostring(L, -1), NULL));
  lua_replace(L, -2);
  return store(L);
}

static int read_key(void *L, const unsigned char *text, size_t length) {
  lua_pushlstring(L, (const char *)text, length);
  return true;
}

static int read_string(void *L, const unsigned char *text, size_t length) {
  return read_key(L, text, length) && store(L);
}

static int open_list(void *L) {
  if (lua_gettop(L) > 2 * MLUA_MAX_JSON_DEPTH || !lua_checkstack(L, LUA_MINSTACK)) return false;
  lua_newtable(L);
  return true;
}

static int open_object(void *L) {
  if (!open_list(L)) return false;
  lua_pushvalue(L, OBJECT_METATABLE);
  lua_setmetatable(L, -2);
  return true;
}

static int close_table(void *L) { return store(L); }

/* The value; or nil and the fault. */
static int parse_json(lua_State *L) {
  static const yajl_callbacks callbacks = {.yajl_null = read_null,
                                           .yajl_boolean = read_boolean,
                                           .yajl_number = read_number,
                                           .yajl_string = read_string,
                                           .yajl_start_map = open_object,
                                           .yajl_map_key = read_key,
                                           .yajl_end_map = close_table,
                                           .yajl_start_array = open_list,
                                           .yajl_end_array = close_table};
  size_t length;
  const unsigned char *text = (const unsigned char *)luaL_checklstring(L, 1, &length);
  lua_settop(L, OBJECT_METATABLE);
  lua_newtable(L);
  yajl_handle parser = yajl_alloc(&callbacks, NULL, L);
  if (!parser) mlua_raise(L, "out of memory");
  yajl_status status = yajl_parse(parser, text, length);
  if (status == yajl_status_ok) status = yajl_complete_parse(parser);

  if (status == yajl_status_ok) {
    lua_rawgeti(L, -1, 1);
  } else {
    unsigned char *fault = yajl_get_error(parser, false, text, length);
    const char *cause = status == yajl_status_error ? (const char *)fault : "nested too deep";
    lua_pushnil(L);
    lua_pushlstring(L, cause, strcspn(cause, "\n"));
    yajl_free_error(parser, fault);
  }
  yajl_free(parser);
  return status == yajl_status_ok ? 1 : 2;
}

void mlua_add_json_reader(lua_State *L) {
  static const mlua_function internal[] = {{"parse_json", parse_json}, {0}};
  mlua_add_functions(L, "internal", internal);
}
