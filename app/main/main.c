/* Starts LuaJIT with memlab's modules on call, and hands the command line to memlab.cli. */
#include <luajit.h>
#include <lualib.h>
#include <stdio.h>

#include "main/main.h"
#include "native/binding.h"

typedef struct invocation {
  int argc;
  char **argv;
  int status;
} invocation;

const char *mlua_executable_path(void) { return "/proc/self/exe"; }

static int run_command(lua_State *L) {
  static const luaL_Reg own[] = {
      {"memlab.process", mlua_open_process}, {"memlab.editor", mlua_open_editor}, {0}};
  invocation *call = lua_touserdata(L, 1);
  luaL_openlibs(L);
  /* Debian 12's LuaJIT miscompiles ordinary loops in several ways, and Ctrl-C stops no compiled
   * loop in any release. memlab's hot paths are C, so little is lost. */
  luaJIT_setmode(L, 0, LUAJIT_MODE_ENGINE | LUAJIT_MODE_OFF);
  mlua_preload_modules(L, own, "");

  lua_getglobal(L, "require");
  lua_pushliteral(L, "memlab.cli");
  lua_call(L, 1, 1);
  lua_newtable(L);
  for (int i = 0; i < call->argc; i++) {
    lua_pushstring(L, call->argv[i]);
    lua_rawseti(L, -2, i);
  }
  lua_call(L, 1, 1);
  call->status = (int)lua_tointeger(L, -1);
  return 0;
}

int main(int argc, char **argv) {
  invocation call = {argc, argv, MLUA_EXIT_USAGE};
  mlua_guard_shutdown();
  mlua_start_progress();
  lua_State *L = luaL_newstate();
  if (!L) {
    fputs("memlab: not enough memory to start Lua\n", stderr);
    return call.status;
  }
  if (lua_cpcall(L, run_command, &call) != 0)
    fprintf(stderr, "memlab: %s\n", lua_isstring(L, -1) ? lua_tostring(L, -1) : "internal error");
  lua_close(L);
  return call.status;
}
