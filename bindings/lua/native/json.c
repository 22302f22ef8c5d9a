/* Lua values as JSON. Keys are written in order, so that the same value gives the same bytes. A
 * number that is not finite is written as null, and null is read as NaN. */
#include <ctype.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <yajl/yajl_parse.h>

#include "core/error.h"
#include "core/numbers.h"
#include "core/unwinding.h"
#include "format/json.h"
#include "format/lines.h"
#include "native/binding.h"

enum { MAX_DEPTH = 100 };

/* Memory for yajl from Lua's heap. yajl does not check its allocations, and with these it need not:
 * a failure is a Lua error, and the collector frees whatever that leaves. The table at `index`
 * has each block under that block's address, and must stay there while yajl is in use. */
typedef struct heap {
  lua_State *L;
  int index;
} heap;

static void *resize(void *context, void *old, size_t bytes) {
  const heap *self = context;
  lua_State *L = self->L;
  void *block = lua_newuserdata(L, bytes);
  lua_pushlightuserdata(L, block);
  lua_insert(L, -2);
  lua_rawset(L, self->index);

  lua_pushlightuserdata(L, old);
  lua_rawget(L, self->index);
  if (old) memcpy(block, old, ml_min(bytes, lua_objlen(L, -1)));
  lua_pushlightuserdata(L, old);
  lua_pushnil(L);
  lua_rawset(L, self->index);
  lua_pop(L, 1);
  return block;
}

static void *allocate(void *context, size_t bytes) { return resize(context, NULL, bytes); }

static void leave_to_collector(void *context, void *block) { (void)context, (void)block; }

static yajl_alloc_funcs push_heap(lua_State *L, heap *self) {
  lua_newtable(L);
  *self = (heap){L, lua_gettop(L)};
  return (yajl_alloc_funcs){allocate, resize, leave_to_collector, self};
}

static ml_status write_value(lua_State *L, yajl_gen json, int depth);

static ml_status write_string(lua_State *L, yajl_gen json) {
  size_t length;
  const char *text = lua_tolstring(L, -1, &length);
  return ml_json_text(json, text, length);
}

/* Whole numbers keep every digit, and others as many as they need to read back the same. JSON has
 * no word for infinity or NaN. */
static void write_number(yajl_gen json, double value) {
  if (!isfinite(value)) {
    yajl_gen_null(json);
  } else if (fabs(value) < 0x1p63 && value == floor(value)) {
    yajl_gen_integer(json, (long long)value);
  } else {
    ml_short_text number;
    for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
      snprintf(number.text, sizeof number.text, "%.*g", digits, value);
      if (strtod(number.text, NULL) == value) break;
    }
    yajl_gen_number(json, number.text, strlen(number.text));
  }
}

/* An empty table is a list unless its metatable has `__jsontype`, as in dkjson. */
static bool is_list(lua_State *L) {
  if (lua_objlen(L, -1) > 0) return true;
  bool is_marked = luaL_getmetafield(L, -1, "__jsontype");
  if (is_marked) lua_pop(L, 1);
  lua_pushnil(L);
  if (!lua_next(L, -2)) return !is_marked;
  lua_pop(L, 2);
  return false;
}

static ml_status write_list(lua_State *L, yajl_gen json, int depth) {
  yajl_gen_array_open(json);
  for (int i = 1, count = (int)lua_objlen(L, -1); i <= count; i++) {
    lua_rawgeti(L, -1, i);
    ML_TRY(write_value(L, json, depth + 1));
    lua_pop(L, 1);
  }
  yajl_gen_array_close(json);
  return ML_OK;
}

/* The function at index 2 gives a table's keys in order. */
static ml_status write_object(lua_State *L, yajl_gen json, int depth) {
  int table = lua_gettop(L);
  lua_pushvalue(L, 2);
  lua_pushvalue(L, table);
  int error = lua_pcall(L, 1, 1, 0);
  if (error == LUA_ERRMEM) return ml_fail_no_host_memory();
  if (error) return ml_fail(ML_INVALID_ARGUMENT, "cannot order a table's keys");
  yajl_gen_map_open(json);
  for (int i = 1, count = (int)lua_objlen(L, -1); i <= count; i++) {
    lua_rawgeti(L, table + 1, i);
    if (lua_type(L, -1) != LUA_TSTRING)
      return ml_fail(ML_INVALID_ARGUMENT, "a key is not a string");
    ML_TRY(write_string(L, json));
    lua_rawget(L, table);
    ML_TRY(write_value(L, json, depth + 1));
    lua_pop(L, 1);
  }
  yajl_gen_map_close(json);
  lua_pop(L, 1);
  return ML_OK;
}

static ml_status write_value(lua_State *L, yajl_gen json, int depth) {
  if (depth > MAX_DEPTH)
    return ml_fail(ML_INVALID_ARGUMENT, "tables are nested more than %d deep", MAX_DEPTH);
  if (!lua_checkstack(L, LUA_MINSTACK)) return ml_fail_no_host_memory();
  switch (lua_type(L, -1)) {
  case LUA_TNIL: yajl_gen_null(json); return ML_OK;
  case LUA_TBOOLEAN: yajl_gen_bool(json, lua_toboolean(L, -1)); return ML_OK;
  case LUA_TNUMBER: write_number(json, lua_tonumber(L, -1)); return ML_OK;
  case LUA_TSTRING: return write_string(L, json);
  case LUA_TTABLE: return is_list(L) ? write_list(L, json, depth) : write_object(L, json, depth);
  default: return ml_fail(ML_INVALID_ARGUMENT, "JSON cannot hold a %s", luaL_typename(L, -1));
  }
}

static void free_generator(yajl_gen *json) { yajl_gen_free(*json); }

static void indent(yajl_gen json) {
  yajl_gen_config(json, yajl_gen_beautify, 1);
  yajl_gen_config(json, yajl_gen_indent_string, "  ");
}

static int print_json(lua_State *L) {
  luaL_checktype(L, 2, LUA_TFUNCTION);
  lua_pushvalue(L, 1);
  yajl_gen opened;
  mlua_check(L, ml_json_open(stdout, &opened));
  ML_RELEASED_BY(free_generator) yajl_gen json = opened;
  indent(json);
  mlua_check(L, write_value(L, json, 0));
  return 0;
}

static void add_to_buffer(void *buffer, const char *text, size_t length) {
  luaL_addlstring(buffer, text, length);
}

static int format_json(lua_State *L) {
  luaL_checktype(L, 2, LUA_TFUNCTION);
  bool is_indented = lua_toboolean(L, 3);
  yajl_alloc_funcs memory = push_heap(L, &(heap){0});
  yajl_gen json = yajl_gen_alloc(&memory);
  if (is_indented) indent(json);
  lua_pushvalue(L, 1);
  mlua_check(L, write_value(L, json, 0));
  const unsigned char *text;
  size_t length;
  yajl_gen_get_buf(json, &text, &length);
  luaL_Buffer result;
  luaL_buffinit(L, &result);
  ml_json_print(add_to_buffer, &result, (const char *)text, length);
  luaL_pushresult(&result);
  return 1;
}

enum { OBJECT_METATABLE = 2, BYTES_TO_TELL_JSON = 4096 };

typedef struct reader {
  lua_State *L;
  ml_file_limits limits;
  uint64_t depth;
} reader;

static lua_State *state_of(void *self) { return ((reader *)self)->L; }

/* Beneath the value that is being read, the stack has each open table, and its key if it is an
 * object. Beneath them all is a list for the whole text's one value. */
static int store(void *self) {
  lua_State *L = state_of(self);
  if (lua_istable(L, -2))
    mlua_append(L);
  else
    lua_rawset(L, -3);
  return true;
}

static int read_null(void *self) {
  lua_pushnumber(state_of(self), NAN);
  return store(self);
}

static int read_boolean(void *self, int value) {
  lua_pushboolean(state_of(self), value);
  return store(self);
}

static int read_number(void *self, const char *digits, size_t length) {
  lua_State *L = state_of(self);
  lua_pushlstring(L, digits, length);
  lua_pushnumber(L, strtod(lua_tostring(L, -1), NULL));
  lua_replace(L, -2);
  return store(self);
}

static int read_key(void *self, const unsigned char *text, size_t length) {
  lua_pushlstring(state_of(self), (const char *)text, length);
  return true;
}

static int read_string(void *self, const unsigned char *text, size_t length) {
  return read_key(self, text, length) && store(self);
}

static ml_status descend(reader *self) {
  ML_TRY(ml_check_nesting(&self->limits, ++self->depth));
  if (lua_checkstack(self->L, LUA_MINSTACK)) return ML_OK;
  return ml_fail(ML_BAD_INPUT, "nested deeper than Lua has memory for");
}

static int open_list(void *self) {
  if (descend(self) != ML_OK) return false;
  lua_newtable(state_of(self));
  return true;
}

static int open_object(void *self) {
  if (!open_list(self)) return false;
  lua_pushvalue(state_of(self), OBJECT_METATABLE);
  lua_setmetatable(state_of(self), -2);
  return true;
}

static int close_table(void *self) {
  ((reader *)self)->depth--;
  return store(self);
}

/* The value; or nil and why not. */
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
  reader self = {.L = L, .limits = mlua_check_file_limits(L, 3)};
  lua_settop(L, OBJECT_METATABLE);
  yajl_alloc_funcs memory = push_heap(L, &(heap){0});
  yajl_handle parser = yajl_alloc(&callbacks, &memory, &self);
  lua_newtable(L);
  yajl_status status = yajl_parse(parser, text, length);
  if (status == yajl_status_ok) status = yajl_complete_parse(parser);

  if (status == yajl_status_ok) {
    lua_rawgeti(L, -1, 1);
    return 1;
  }
  unsigned char *message = yajl_get_error(parser, false, text, length);
  const char *cause = status == yajl_status_error ? (const char *)message : ml_last_error_cause();
  lua_pushnil(L);
  lua_pushlstring(L, cause, strcspn(cause, "\n"));
  return 2;
}

static bool starts_object(const ml_input *input) {
  const unsigned char *at = input->next;
  while (at < input->end && isspace(*at)) at++;
  return at < input->end && *at == '{';
}

static ml_status push_if_json(lua_State *L, ml_input *input, uint64_t most_bytes) {
  ML_TRY(ml_input_decode_text(input));
  ML_TRY(ml_input_peek(input, BYTES_TO_TELL_JSON));
  if (!starts_object(input)) return ML_OK;
  ML_TRY(ml_input_peek(input, most_bytes + 1));
  if (ml_input_available(input) > most_bytes)
    return ml_fail(ML_BAD_INPUT, "%s: a file of JSON has at most %s" ML_RAISED_BY("--max-json"),
                   input->name, ml_format_size(most_bytes).text);
  lua_pushlstring(L, (const char *)input->next, ml_input_available(input));
  return ML_OK;
}

/* A file's text, if it starts as an object does. */
static int read_if_json(lua_State *L) {
  const char *path = mlua_check_text(L, 1, "the path");
  ml_file_limits limits = mlua_check_file_limits(L, 2);
  lua_getfield(L, 2, "max_json");
  uint64_t most_bytes = mlua_check_whole(L, lua_gettop(L), "max_json");
  lua_settop(L, 1);
  ML_RELEASED_BY(ml_input_close) ml_input input;
  ml_status status = ml_input_open(path, limits, &input);
  if (status == ML_OK && !input.is_folder) status = push_if_json(L, &input, most_bytes);
  mlua_check(L, status);
  return lua_gettop(L) - 1;
}

void mlua_add_json(lua_State *L) {
  static const luaL_Reg internal[] = {{"print_json", print_json},
                                      {"format_json", format_json},
                                      {"parse_json", parse_json},
                                      {"read_if_json", read_if_json},
                                      {0}};
  mlua_add_functions(L, "internal", internal);
}
