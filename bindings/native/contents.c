/* Reading and writing the bytes of a block. */
#include "core/numbers.h"
#include "native/binding.h"

static uint64_t rest_of(lua_State *L, ml_device device, ml_block block, uint64_t offset) {
  ml_block_info info;
  mlua_check(L, ml_get_block(device, block, &info));
  return info.requested - ml_min(offset, info.requested);
}

uint64_t mlua_opt_extent(lua_State *L, int index, ml_device device, ml_block block,
                         uint64_t offset) {
  return mlua_opt_size(L, index, "size", rest_of(L, device, block, offset));
}

typedef struct range {
  uint64_t offset, bytes;
} range;

static range check_range(lua_State *L, int index, ml_device device, ml_block block) {
  enum { OFFSET, SIZE };
  static const char *const keys[] = {"offset", "size"};
  int value = MLUA_UNPACK(L, index, keys);
  uint64_t offset = mlua_opt_size(L, value + OFFSET, "offset", 0);
  return (range){offset, mlua_opt_extent(L, value + SIZE, device, block, offset)};
}

void mlua_push_contents(lua_State *L, ml_device device, ml_block block, int options) {
  range wanted = check_range(L, options, device, block);
  if (wanted.bytes > ML_GIB) {
    char nothing;
    mlua_check(L,
               ml_read(device, block, wanted.offset, &nothing, 0)); /* The better reason first. */
    mlua_raise(L, "at most 1 GiB can be read at once; give a size");
  }
  char *data = lua_newuserdata(L, wanted.bytes);
  mlua_check(L, ml_read(device, block, wanted.offset, data, wanted.bytes));
  lua_pushlstring(L, data, wanted.bytes);
}

static int read_block(lua_State *L) {
  ml_device device = mlua_check_device(L, 1);
  mlua_push_contents(L, device, mlua_check_block(L, 2), 3);
  return 1;
}

static int write_block(lua_State *L) {
  static const char *const keys[] = {"offset"};
  ml_device device = mlua_check_device(L, 1);
  ml_block block = mlua_check_block(L, 2);
  if (lua_type(L, 3) != LUA_TSTRING) mlua_raise_expected(L, 3, "the data", "a string");
  size_t length;
  const char *data = lua_tolstring(L, 3, &length);
  uint64_t offset = mlua_opt_size(L, MLUA_UNPACK(L, 4, keys), "offset", 0);
  mlua_check(L, ml_write(device, block, offset, data, length));
  return 0;
}

static int fill_block(lua_State *L) {
  ml_device device = mlua_check_device(L, 1);
  ml_block block = mlua_check_block(L, 2);
  uint64_t value = mlua_check_whole(L, 3, "byte");
  if (value > UINT8_MAX) mlua_raise_expected(L, 3, "byte", "from 0 to 255");
  range wanted = check_range(L, 4, device, block);
  mlua_check(L, ml_fill(device, block, wanted.offset, (uint8_t)value, wanted.bytes));
  return 0;
}

void mlua_add_contents(lua_State *L) {
  static const mlua_function methods[] = {
      {"read", read_block}, {"write", write_block}, {"fill", fill_block}, {0}};
  mlua_add_functions(L, "Device", methods);
}
