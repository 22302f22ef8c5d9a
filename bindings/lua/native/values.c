#include <math.h>
#include <string.h>

#include "native/binding.h"

enum { MAX_RANK = 64 };

static _Noreturn void raise_not_whole(lua_State *L, const char *what, double value, double least) {
  const char *problem = "is too large";
  if (!isfinite(value))
    problem = "is not finite";
  else if (value < 0 && least == 0)
    problem = "is negative";
  else if (value != floor(value))
    problem = "is fractional, not a whole number";
  mlua_raise(L, "%s %f %s", what, value, problem);
}

static inline double require_whole(lua_State *L, const char *what, double value, double least,
                                   double beyond) {
  if (value >= least && value < beyond && value == floor(value)) return value;
  raise_not_whole(L, what, value, least);
}

static inline double check_whole_double(lua_State *L, int index, const char *what,
                                        const char *expected, double least, double beyond) {
  if (lua_type(L, index) != LUA_TNUMBER) mlua_raise_expected(L, index, what, expected);
  return require_whole(L, what, lua_tonumber(L, index), least, beyond);
}

uint64_t mlua_check_whole(lua_State *L, int index, const char *what) {
  return (uint64_t)check_whole_double(L, index, what, "a whole number", 0, 0x1p63);
}

int64_t mlua_check_integer(lua_State *L, int index, const char *what) {
  return (int64_t)check_whole_double(L, index, what, "a whole number", -0x1p63, 0x1p63);
}

typedef ml_status parser(const char *text, uint64_t *value);

static uint64_t check_quantity(lua_State *L, int index, const char *what, const char *expected,
                               parser *parse) {
  int type = lua_type(L, index);
  if (type == LUA_TNUMBER)
    return (uint64_t)require_whole(L, what, lua_tonumber(L, index), 0, 0x1p64);
  if (type != LUA_TSTRING) mlua_raise_expected(L, index, what, expected);
  uint64_t value;
  mlua_check(L, parse(mlua_check_text(L, index, what), &value));
  return value;
}

uint64_t mlua_check_size(lua_State *L, int index, const char *what) {
  return check_quantity(L, index, what, "a number of bytes or text such as '1GiB'",
                        ml_parse_capacity);
}

uint64_t mlua_opt_size(lua_State *L, int index, const char *what, uint64_t fallback) {
  return lua_isnoneornil(L, index) ? fallback : mlua_check_size(L, index, what);
}

/* Times are worked out from rates, and a part of a nanosecond means nothing. */
uint64_t mlua_check_duration(lua_State *L, int index, const char *what) {
  double given = lua_type(L, index) == LUA_TNUMBER ? lua_tonumber(L, index) : -1;
  if (given >= 0 && given < 0x1p52) return (uint64_t)llround(given);
  return check_quantity(L, index, what, "a number of nanoseconds or text such as '5ms'",
                        ml_parse_duration);
}

uint64_t mlua_opt_positive(lua_State *L, int index, const char *what, mlua_number_reader *read) {
  if (lua_isnoneornil(L, index)) return 0;
  uint64_t value = read(L, index, what);
  if (value == 0)
    mlua_raise(L, "%s must be more than 0%s", what, read == mlua_check_size ? " bytes" : "");
  return value;
}

size_t mlua_opt_choice(lua_State *L, int index, const char *what, ml_names choices,
                       size_t fallback) {
  const char *name = mlua_opt_text(L, index, what);
  if (name) mlua_check(L, ml_find_name(choices, what, name, &fallback));
  return fallback;
}

bool mlua_opt_fraction(lua_State *L, int index, double *fraction) {
  if (lua_isnoneornil(L, index)) return false;
  if (!lua_isnumber(L, index)) mlua_raise_expected(L, index, "fraction", "a number from 0 to 1");
  *fraction = lua_tonumber(L, index);
  return true;
}

bool mlua_opt_boolean(lua_State *L, int index, const char *what, bool fallback) {
  if (lua_isnoneornil(L, index)) return fallback;
  if (!lua_isboolean(L, index)) mlua_raise_expected(L, index, what, "true or false");
  return lua_toboolean(L, index);
}

ml_block mlua_check_block(lua_State *L, int index) {
  return (ml_block)check_whole_double(L, index, "block", "a number that alloc returned", 0, 0x1p53);
}

ml_dtype mlua_opt_dtype(lua_State *L, int index) {
  const char *name = mlua_opt_text(L, index, "dtype");
  ml_dtype dtype = ML_DTYPE_NONE;
  if (name) mlua_check(L, ml_parse_dtype(name, &dtype));
  return dtype;
}

const char *mlua_check_text(lua_State *L, int index, const char *what) {
  if (lua_type(L, index) != LUA_TSTRING) mlua_raise_expected(L, index, what, "a string");
  size_t length;
  const char *text = lua_tolstring(L, index, &length);
  if (strlen(text) != length) mlua_raise(L, "%s contains a NUL byte", what);
  return text;
}

const char *mlua_opt_text(lua_State *L, int index, const char *what) {
  return lua_isnoneornil(L, index) ? NULL : mlua_check_text(L, index, what);
}

size_t mlua_check_rank(lua_State *L, int index) {
  if (lua_isnoneornil(L, index)) return 0;
  if (!lua_istable(L, index)) mlua_raise_expected(L, index, "shape", "a list of whole numbers");
  /* Counting the keys, not taking the length, lets a nil or a named entry be noticed. */
  size_t rank = 0;
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1))
    if (++rank > MAX_RANK) mlua_raise(L, "a shape has at most %d extents", MAX_RANK);
  return rank;
}

void mlua_read_shape(lua_State *L, int index, int64_t *shape, size_t rank) {
  for (size_t i = 0; i < rank; i++) {
    lua_rawgeti(L, index, (int)i + 1);
    shape[i] = (int64_t)mlua_check_whole(L, lua_gettop(L), "shape extent");
    lua_pop(L, 1);
  }
}

/* The position among `keys` of the key that lua_next has just pushed. */
static int find_key(lua_State *L, ml_names keys) {
  if (lua_type(L, -2) != LUA_TSTRING)
    mlua_raise(L, "each option needs a name, as in { %s = ... }", ml_name_at(keys, 0));
  const char *key = mlua_check_text(L, lua_gettop(L) - 1, "a key");
  for (size_t i = 0; i < keys.count; i++)
    if (strcmp(key, ml_name_at(keys, i)) == 0) return (int)i;
  mlua_raise_status(L, ml_fail_unknown(keys, "key", key));
}

int mlua_unpack(lua_State *L, int index, ml_names keys) {
  bool is_given = !lua_isnoneornil(L, index);
  if (is_given && !lua_istable(L, index))
    mlua_raise_expected(L, index, "options",
                        lua_pushfstring(L, "a table such as { %s = ... }", ml_name_at(keys, 0)));
  int first = (lua_gettop(L) > index ? lua_gettop(L) : index) + 1;
  luaL_checkstack(L, (int)keys.count + LUA_MINSTACK, "or not enough memory");
  lua_settop(L, first - 1 + (int)keys.count);
  if (is_given)
    for (lua_pushnil(L); lua_next(L, index);) lua_replace(L, first + find_key(L, keys));
  return first;
}

void mlua_set_number(lua_State *L, const char *key, double value) {
  lua_pushnumber(L, value);
  lua_setfield(L, -2, key);
}

void mlua_set_text(lua_State *L, const char *key, const char *text) {
  lua_pushstring(L, text);
  lua_setfield(L, -2, key);
}

void mlua_append(lua_State *L) { lua_rawseti(L, -2, (int)lua_objlen(L, -2) + 1); }

void mlua_append_text(lua_State *L, const char *text) {
  lua_pushstring(L, text);
  mlua_append(L);
}

void mlua_set_boolean(lua_State *L, const char *key, bool value) {
  lua_pushboolean(L, value);
  lua_setfield(L, -2, key);
}

int mlua_push_names(lua_State *L, const char *name_at(size_t index)) {
  lua_newtable(L);
  for (size_t i = 0; name_at(i); i++) mlua_append_text(L, name_at(i));
  return 1;
}
