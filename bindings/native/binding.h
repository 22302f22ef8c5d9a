/* What the bindings share. They check arguments and convert results; conveniences are in Lua.
 *
 * Every bound function has its public name as its first upvalue, for error messages. */
#ifndef MLUA_BINDING_H
#define MLUA_BINDING_H

#include <lauxlib.h>
#include <lua.h>

#include "core/array.h"
#include "core/names.h"
#include "memlab/memlab.h"

/* How the chunk name of each embedded Lua module starts. */
#define MLUA_OWN_CHUNK "=[memlab] "

/* The module memlab.native. bindings/meta/ describes it. */
int mlua_open_native(lua_State *L);

/* ---- Functions and objects: objects.c ---- */

typedef struct mlua_function {
  const char *name;
  lua_CFunction call;
} mlua_function;

/* Each adds to a table in the module, which is on top of the stack: "api" holds functions of
 * `memlab`, "internal" those for memlab's own Lua, and a class's name its methods. */
void mlua_add_functions(lua_State *L, const char *table, const mlua_function *functions);

typedef struct mlua_class {
  const char *name;                 /* "Device" */
  const char *noun;                 /* "a device" */
  lua_CFunction to_string, collect; /* The second may be null. */
} mlua_class;

void mlua_add_class(lua_State *L, const mlua_class *class);

/* An object's struct starts with a pointer to its class. The rest of a new one is zero. */
void *mlua_new_object(lua_State *L, const mlua_class *class, size_t size);
void *mlua_test_object(lua_State *L, int index, const mlua_class *class);
void *mlua_check_object(lua_State *L, int index, const mlua_class *class);

/* The registry, keyed by the address of a static variable. Setting pops the value. */
void mlua_get_private(lua_State *L, const void *key);
void mlua_set_private(lua_State *L, const void *key);

/* ---- Errors: errors.c ---- */

/* Pushes "file:line: op: cause [trace=...]", placed at the innermost line of the user's own Lua. */
void mlua_push_message(lua_State *L, const char *op, const char *cause);

/* The running function's public name. */
const char *mlua_op(lua_State *L);

/* Raises such a message for the running function. The format is lua_pushfstring's. */
_Noreturn void mlua_raise(lua_State *L, const char *format, ...);
_Noreturn void mlua_raise_expected(lua_State *L, int index, const char *what, const char *expected);

static inline void mlua_check(lua_State *L, ml_status status) {
  if (status != ML_OK) mlua_raise(L, "%s", ml_last_error_cause());
}

/* ---- Arguments and results: values.c. `what` names the argument in messages. ---- */

uint64_t mlua_check_whole(lua_State *L, int index, const char *what);
int64_t mlua_check_integer(lua_State *L, int index, const char *what);
uint64_t mlua_check_size(lua_State *L, int index, const char *what);
uint64_t mlua_opt_size(lua_State *L, int index, const char *what, uint64_t fallback);
uint64_t mlua_check_duration(lua_State *L, int index, const char *what);
bool mlua_opt_boolean(lua_State *L, int index, const char *what, bool fallback);
ml_block mlua_check_block(lua_State *L, int index);
ml_dtype mlua_opt_dtype(lua_State *L, int index);

/* A string with no NUL in it. The optional form gives null for nil. */
const char *mlua_check_text(lua_State *L, int index, const char *what);
const char *mlua_opt_text(lua_State *L, int index, const char *what);

/* A shape is a list of whole numbers, or nil for none. Reading needs room for its rank. */
size_t mlua_check_rank(lua_State *L, int index);
void mlua_read_shape(lua_State *L, int index, int64_t *shape, size_t rank);

/* Pushes the value of each key, in order, from a table of options or from nil, and returns the
 * index of the first. Any other key is an error. */
int mlua_unpack(lua_State *L, int index, ml_names keys);
#define MLUA_UNPACK(L, index, keys) mlua_unpack(L, index, ml_name_list(keys, ML_COUNT_OF(keys)))

/* These act on the table on top of the stack. A null text sets nothing. */
void mlua_set_number(lua_State *L, const char *key, double value);
void mlua_set_text(lua_State *L, const char *key, const char *text);
void mlua_append(lua_State *L); /* Pops a value, and appends it to the table beneath. */

/* ---- Devices and streams: device.c, stream.c ---- */

/* A device object's environment holds `device` (itself), `name`, and its streams from 1 up. Its
 * streams, events and mappings share that environment. */
typedef struct mlua_device {
  const mlua_class *class;
  ml_device id;
} mlua_device;

extern const mlua_class mlua_device_class;

/* These raise if the device is closed. The first takes a device, the second anything it owns. */
ml_device mlua_check_device(lua_State *L, int index);
ml_device mlua_check_owner(lua_State *L, int index);

/* Makes the object on top of the stack belong to the same device as the one at `index`. */
void mlua_share_owner(lua_State *L, int index);

/* The name of the device that owns the object, valid while that object lives. */
const char *mlua_owner_name(lua_State *L, int index);

/* Pushes nil if the device has no object any more. */
void mlua_push_device(lua_State *L, ml_device device);

ml_stream mlua_check_stream(lua_State *L, int index);

/* Pushes the one object for a stream of the device at `device_index`. */
void mlua_push_stream(lua_State *L, int device_index, uint32_t number);

/* ---- Blocks: pool.c, contents.c ---- */

/* For a request to the device at index 1: raises the out-of-memory table, or a plain error for any
 * other failure. */
void mlua_check_request(lua_State *L, ml_status status, uint64_t bytes);

/* A size that defaults to the rest of the block from `offset`. */
uint64_t mlua_opt_extent(lua_State *L, int index, ml_device device, ml_block block,
                         uint64_t offset);

/* Pushes the part of a block that the { offset, size } at `options` selects. */
void mlua_push_contents(lua_State *L, ml_device device, ml_block block, int options);

/* ---- Profilers and scopes: profiler.c, scope.c ---- */

typedef struct mlua_profiler {
  const mlua_class *class;
  ml_profiler *profiler; /* Null once collected. */
  size_t open_scopes;
} mlua_profiler;

/* Pushes the current profiler's object, or nil, and returns it or null. */
mlua_profiler *mlua_push_current_profiler(lua_State *L);

ml_status mlua_close_scopes_above(lua_State *L, size_t depth);

/* ---- Each file's part of the module, which is on top of the stack ---- */

void mlua_add_clock(lua_State *L);
void mlua_add_contents(lua_State *L);
void mlua_add_device(lua_State *L);
void mlua_add_errors(lua_State *L);
void mlua_add_inspect(lua_State *L);
void mlua_add_json(lua_State *L);
void mlua_add_mapping(lua_State *L);
void mlua_add_pool(lua_State *L);
void mlua_add_profiler(lua_State *L);
void mlua_add_scope(lua_State *L);
void mlua_add_stream(lua_State *L);
void mlua_add_telemetry(lua_State *L);
void mlua_add_text(lua_State *L);
void mlua_add_units(lua_State *L);
void mlua_add_yaml(lua_State *L);

#endif
