/* Allocating and freeing, private pools, and the out-of-memory error. */

#include "core/scheduler.h"
#include "native/binding.h"

typedef struct pool_object {
  const mlua_class *class;
  ml_private_pool pool;
  bool is_released;
} pool_object;

static const mlua_class pool_class = {"PrivatePool", "a private pool"};

/* A pool may outlive this object's share of it. */
static pool_object *check_unreleased(lua_State *L, int index) {
  pool_object *object = mlua_check_object(L, index, &pool_class);
  if (object->is_released) mlua_raise(L, "the private pool was already released");
  return object;
}

static ml_private_pool opt_private_pool(lua_State *L, int index) {
  return lua_isnoneornil(L, index) ? 0 : check_unreleased(L, index)->pool;
}

static int create_pool(lua_State *L) {
  enum { NO_SPLIT, USE_ON_OOM };
  static const char *const keys[] = {"no_split", "use_on_oom"};
  ml_device device = mlua_check_device(L, 1);
  int value = MLUA_UNPACK(L, 2, keys);
  ml_private_pool_options options = {mlua_opt_boolean(L, value + NO_SPLIT, "no_split", false),
                                     mlua_opt_boolean(L, value + USE_ON_OOM, "use_on_oom", false)};
  pool_object *object = mlua_new_object(L, &pool_class, sizeof *object);
  mlua_share_owner(L, 1);
  mlua_check(L, ml_private_pool_create(device, &options, &object->pool));
  return 1;
}

static int begin_graph(lua_State *L) {
  enum { STREAM, POOL };
  static const char *const keys[] = {"stream", "pool"};
  ml_device device = mlua_check_device(L, 1);
  int value = MLUA_UNPACK(L, 2, keys);
  ml_graph_options options = {mlua_opt_stream(L, value + STREAM),
                              opt_private_pool(L, value + POOL)};
  pool_object *object = mlua_new_object(L, &pool_class, sizeof *object);
  mlua_share_owner(L, 1);
  mlua_check(L, ml_graph_begin(device, &options, &object->pool));
  return 1;
}

static int end_graph(lua_State *L) {
  mlua_check(L, ml_graph_end(mlua_check_device(L, 1)));
  return 0;
}

static int release(lua_State *L) {
  mlua_check_object(L, 1, &pool_class);
  mlua_check_owner(L, 1);
  pool_object *object = check_unreleased(L, 1);
  mlua_check(L, ml_private_pool_release(object->pool));
  object->is_released = true;
  return 0;
}

static int is_released(lua_State *L) {
  const pool_object *object = mlua_check_object(L, 1, &pool_class);
  lua_pushboolean(L, object->is_released || !ml_is_open((ml_device)(object->pool >> 32)));
  return 1;
}

static int to_string(lua_State *L) {
  const pool_object *object = mlua_check_object(L, 1, &pool_class);
  lua_pushfstring(L, "private pool %d of %s", (int)(uint16_t)object->pool, mlua_owner_name(L, 1));
  return 1;
}

static const char out_of_memory_metatable;

/* Turns the message on top of the stack into the error. */
static void wrap_out_of_memory(lua_State *L, const char *device, uint64_t bytes,
                               const ml_pool_stats *stats, uint64_t largest) {
  lua_newtable(L);
  lua_insert(L, -2);
  lua_setfield(L, -2, "message");
  mlua_set_text(L, "kind", ml_status_name(ML_OUT_OF_MEMORY));
  mlua_set_text(L, "device", device);
  mlua_set_text(L, "trace", ml_error_context_trace());
  mlua_set_number(L, "requested_bytes", (double)bytes);
  mlua_set_number(L, "free_bytes", (double)stats->device_free_bytes);
  mlua_set_number(L, "cached_bytes", (double)stats->cached_bytes);
  mlua_set_number(L, "inflight_bytes", (double)stats->inflight_bytes);
  mlua_set_number(L, "largest_free_block_bytes", (double)largest);
  mlua_get_private(L, &out_of_memory_metatable);
  lua_setmetatable(L, -2);
}

static void push_out_of_memory(lua_State *L, uint64_t bytes) {
  mlua_check(L, ml_finish_stall());
  mlua_push_error(L, ML_OUT_OF_MEMORY);
  ml_device device = mlua_check_device(L, 1);
  ml_pool_stats stats;
  uint64_t largest;
  mlua_check(L, ml_memory_stats(device, &stats));
  mlua_check(L, ml_largest_free_block(device, &largest));
  wrap_out_of_memory(L, mlua_owner_name(L, 1), bytes, &stats, largest);
}

void mlua_check_pinning(lua_State *L, ml_status status, ml_device device, uint64_t bytes) {
  if (status == ML_OK) return;
  mlua_push_error(L, status);
  ml_device_config config;
  if (status == ML_OUT_OF_MEMORY && ml_device_get_config(device, &config) == ML_OK &&
      config.has_simulated_host) {
    if (bytes == 0) mlua_check(L, ml_bounce_buffer_size(&bytes));
    ml_pool_stats stats = {.device_free_bytes = ml_simulated_host_free_bytes(config.clock)};
    wrap_out_of_memory(L, "host", bytes, &stats, 0);
  }
  lua_error(L);
}

/* Evicting managed pages stalls the caller, and so may a call to the driver. */
void mlua_check_and_wait(lua_State *L, ml_status status) {
  mlua_check(L, status);
  if (ml_thread_scheduler) mlua_check(L, ml_finish_stall());
}

void mlua_check_request(lua_State *L, ml_status status, uint64_t bytes) {
  if (status == ML_OUT_OF_MEMORY) {
    push_out_of_memory(L, bytes);
    lua_error(L);
  }
  mlua_check_and_wait(L, status);
}

static ml_alloc_options check_alloc_options(lua_State *L, int index) {
  enum { TAG, STREAM, POOL };
  static const char *const keys[] = {"tag", "stream", "pool"};
  if (lua_gettop(L) < index) return (ml_alloc_options){0};
  int value = MLUA_UNPACK(L, index, keys);
  return (ml_alloc_options){
      .tag = mlua_opt_text(L, value + TAG, "tag"),
      .stream = mlua_opt_stream(L, value + STREAM),
      .pool = opt_private_pool(L, value + POOL),
  };
}

static int request(lua_State *L, bool may_fail) {
  ml_device device = mlua_check_device(L, 1);
  uint64_t bytes = mlua_check_size(L, 2, "size");
  ml_alloc_options options = check_alloc_options(L, 3);
  ml_block block = ML_NULL_BLOCK;
  ml_status status = ml_alloc(device, bytes, &options, &block);
  if (may_fail && status == ML_OUT_OF_MEMORY) {
    lua_pushnil(L);
    push_out_of_memory(L, bytes);
    return 2;
  }
  mlua_check_request(L, status, bytes);
  lua_pushnumber(L, (double)block);
  return 1;
}

static int alloc(lua_State *L) { return request(L, false); }
static int try_alloc(lua_State *L) { return request(L, true); }

static int free_block(lua_State *L) {
  ml_device device = mlua_check_device(L, 1);
  if (lua_gettop(L) > 2 && lua_type(L, 3) == LUA_TNUMBER)
    mlua_raise(L, "it takes one block; see free_all for many");
  mlua_check_and_wait(L, ml_free(device, mlua_check_block(L, 2)));
  return 0;
}

static int free_all(lua_State *L) {
  static const char *const keys[] = {"tag"};
  ml_device device = mlua_check_device(L, 1);
  const char *tag = mlua_opt_text(L, MLUA_UNPACK(L, 2, keys), "tag");
  uint64_t count, bytes;
  mlua_check_and_wait(L, ml_free_all(device, tag, &count, &bytes));
  lua_pushnumber(L, (double)count);
  lua_pushnumber(L, (double)bytes);
  return 2;
}

static int record_stream(lua_State *L) {
  ml_device device = mlua_check_device(L, 1);
  ml_block block = mlua_check_block(L, 2);
  mlua_check(L, ml_record_stream(device, block, mlua_check_stream(L, 3)));
  return 0;
}

static int release_cached_memory(lua_State *L) {
  uint64_t bytes;
  mlua_check_and_wait(L, ml_release_cached_memory(mlua_check_device(L, 1), &bytes));
  lua_pushnumber(L, (double)bytes);
  return 1;
}

void mlua_add_pool(lua_State *L) {
  static const luaL_Reg methods[] = {{"alloc", alloc},
                                     {"try_alloc", try_alloc},
                                     {"free", free_block},
                                     {"free_all", free_all},
                                     {"record_stream", record_stream},
                                     {"release_cached_memory", release_cached_memory},
                                     {"private_pool", create_pool},
                                     {"begin_graph", begin_graph},
                                     {"end_graph", end_graph},
                                     {0}};
  static const luaL_Reg pool_methods[] = {{"release", release}, {"is_released", is_released}, {0}};
  mlua_add_functions(L, "Device", methods);
  mlua_add_class(L, &pool_class, to_string, NULL);
  mlua_add_functions(L, "PrivatePool", pool_methods);

  lua_newtable(L); /* Its metamethods are written in Lua. */
  lua_pushvalue(L, -1);
  mlua_set_private(L, &out_of_memory_metatable);
  lua_setfield(L, -2, "OutOfMemory");
}
