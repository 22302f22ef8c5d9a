/* The modules that `require` finds: the native one, and memlab's own Lua. */
#include <luajit.h>
#include <string.h>

#include "native/binding.h"

/* The module memlab.native. bindings/lua/types/ describes it. */
static int open_native(lua_State *L) {
  lua_newtable(L);
#define ADD_PART(add) add(L);
  MLUA_PARTS(ADD_PART)
  mlua_set_text(L, "version", ML_VERSION);
  mlua_set_number(L, "max_capacity", (double)ML_MAX_CAPACITY);
  mlua_set_text(L, "own_chunk", MLUA_OWN_CHUNK);
  return 1;
}

/* The figures must not rest on a JIT compiler that a script or a host has turned on. */
static int forbid_compiling(lua_State *L) {
  luaJIT_setmode(L, 1, LUAJIT_MODE_ALLFUNC | LUAJIT_MODE_OFF);
  return 0;
}

static int load_embedded(lua_State *L) {
  const mlua_embedded_module *module = lua_touserdata(L, lua_upvalueindex(1));
  if (luaL_loadbuffer(L, (const char *)module->bytecode, module->size, module->name) != 0)
    return lua_error(L);
  lua_pushcfunction(L, forbid_compiling);
  lua_pushvalue(L, -2);
  if (lua_pcall(L, 1, 0, 0) != 0) lua_pop(L, 1); /* LuaJIT refuses that in a finalizer. */
  lua_pushvalue(L, lua_upvalueindex(2));
  lua_setfenv(L, -2);
  lua_call(L, 0, 1);
  return 1;
}

/* memlab's modules get their own, so that a user's `type = "f16"` cannot break them. */
static void push_copy_of_globals(lua_State *L) {
  lua_newtable(L);
  for (lua_pushnil(L); lua_next(L, LUA_GLOBALSINDEX);) {
    lua_pushvalue(L, -2);
    lua_insert(L, -2);
    lua_rawset(L, -4);
  }
}

void mlua_preload_modules(lua_State *L, const luaL_Reg *more, const char *prefix) {
  push_copy_of_globals(L);
  luaL_findtable(L, LUA_GLOBALSINDEX, "package.preload", 0);
  lua_pushcfunction(L, open_native);
  lua_setfield(L, -2, "memlab.native");
  if (more) luaL_register(L, NULL, more);
  for (const mlua_embedded_module *module = mlua_embedded_modules; module->name; module++) {
    if (strncmp(module->name, prefix, strlen(prefix)) != 0) continue;
    lua_pushlightuserdata(L, (void *)module);
    lua_pushvalue(L, -3);
    lua_pushcclosure(L, load_embedded, 2);
    lua_setfield(L, -2, module->name);
  }
  lua_pop(L, 2);
}
