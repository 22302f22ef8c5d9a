/* The parts of the `memlab` executable beyond memlab.native. */
#ifndef MLUA_EXECUTABLE_H
#define MLUA_EXECUTABLE_H

#include "native/binding.h"

enum { MLUA_EXIT_USAGE = 2, MLUA_EXIT_INTERRUPTED = 130 };

typedef struct mlua_embedded_module {
  const char *name;
  const unsigned char *bytecode;
  size_t size;
} mlua_embedded_module;

/* Written by embed/embed.lua. Ends with a null name. */
extern const mlua_embedded_module mlua_embedded_modules[];

/* The modules memlab.process, memlab.workers and memlab.editor. */
int mlua_open_process(lua_State *L);
int mlua_open_workers(lua_State *L);
int mlua_open_editor(lua_State *L);

#endif
