#include "native/binding.h"

void mlua_add_policy(lua_State *L) { (void)L; }
