/* The controls as a Lua module, for an executable that has this library in LD_PRELOAD. It also
 * makes turns of the allocations in the state's own heap: one in each *stride*. */
#include <lauxlib.h>
#include <lua.h>

#include "fake_host.h"
#include "turns.h"

static lua_Alloc next_allocator;
static long stride, allocations;

/* Lua counts on a block being able to shrink. */
static void *allocate(void *heap, void *old, size_t old_size, size_t size) {
  bool is_turn = size > old_size && (++allocations % stride == 0 || fake_host_failed_call());
  return is_turn && must_fail("lua_Alloc") ? NULL : next_allocator(heap, old, old_size, size);
}

/* Takes nth, stride, lasts and a function, which it calls with the failure set. Gives the call that
 * failed or nil, and then what pcall gives. */
static int call_failing(lua_State *L) {
  void *heap;
  stride = luaL_checkinteger(L, 2);
  allocations = 0;
  next_allocator = lua_getallocf(L, &heap);
  lua_setallocf(L, allocate, heap);
  fake_host_spare_thread(false);
  fake_host_fail(lua_tointeger(L, 1), lua_toboolean(L, 3));
  int error = lua_pcall(L, 0, 1, 0);
  fake_host_recover();
  fake_host_spare_thread(true);
  lua_setallocf(L, next_allocator, heap);

  lua_pushstring(L, fake_host_failed_call());
  lua_pushboolean(L, !error);
  lua_pushvalue(L, -3);
  return 3;
}

static int leak(lua_State *L) {
  size_t size;
  const char *call = fake_host_leak(&size);
  if (call) lua_pushfstring(L, "%s of %d bytes", call, (int)size);
  return call != NULL;
}

__attribute__((visibility("default"))) int luaopen_fake_host(lua_State *L);

int luaopen_fake_host(lua_State *L) {
  static const luaL_Reg functions[] = {{"call_failing", call_failing}, {"leak", leak}, {0}};
  fake_host_spare_thread(true); /* But for the function that it is given. */
  lua_newtable(L);
  luaL_register(L, NULL, functions);
  return 1;
}
