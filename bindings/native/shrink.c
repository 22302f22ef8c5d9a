#include "native/binding.h"

void mlua_add_shrink(lua_State *L) { (void)L; }
