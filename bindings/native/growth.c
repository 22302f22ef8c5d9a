#include "native/binding.h"

void mlua_add_growth(lua_State *L) { (void)L; }
