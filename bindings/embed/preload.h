#ifndef MLUA_PRELOAD_H
#define MLUA_PRELOAD_H

#include "native/binding.h"

/* Lets `require` find the given C modules, and each embedded one whose name has the prefix. */
void mlua_preload_modules(lua_State *L, const luaL_Reg *native, const char *prefix);

#endif
