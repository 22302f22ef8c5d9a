/* The statistics of a device or a replay, as plain tables. */
#include "bounce/memory.h"
#include "core/bank.h"
#include "core/unwinding.h"
#include "native/binding.h"

static int push_pool_stats(lua_State *L, ml_pool_stats statistics) {
  lua_createtable(L, 0, sizeof statistics / sizeof(uint64_t));
  ML_POOL_STATS_FIELDS(MLUA_SET_STATISTIC)
  mlua_set_text(L, "device_memory_source", ml_memory_source_name(statistics.device_memory_source));
  return 1;
}

static int memory_stats(lua_State *L) {
  ml_pool_stats stats;
  mlua_check(L, ml_memory_stats(mlua_check_device(L, 1), &stats));
  return push_pool_stats(L, stats);
}

static int counters(lua_State *L) {
  ml_counters statistics;
  mlua_check(L, ml_get_stats(mlua_check_device(L, 1), &statistics));
  lua_createtable(L, 0, sizeof statistics / sizeof(uint64_t));
  ML_COUNTER_FIELDS(MLUA_SET_STATISTIC)
  return 1;
}

static int track_alloc(lua_State *L) {
  ml_device device = mlua_check_device(L, 1);
  mlua_check(L, ml_track_alloc(mlua_check_size(L, 2, "size"), device));
  return 0;
}

static int track_free(lua_State *L) {
  ml_device device = mlua_check_device(L, 1);
  mlua_check(L, ml_track_free(mlua_check_size(L, 2, "size"), device));
  return 0;
}

static int push_peaks(lua_State *L, ml_peaks statistics) {
  lua_newtable(L);
  ML_PEAKS_FIELDS(MLUA_SET_STATISTIC)
  return 1;
}

static int lifetime_peaks(lua_State *L) {
  ml_peaks peaks;
  mlua_check(L, ml_lifetime_peaks(mlua_check_device(L, 1), &peaks));
  return push_peaks(L, peaks);
}

static int open_window(lua_State *L) {
  ml_window window;
  mlua_check(L, ml_window_open(mlua_check_device(L, 1), &window));
  lua_pushnumber(L, (double)window);
  return 1;
}

static int close_window(lua_State *L) {
  ml_device device = mlua_check_device(L, 1);
  ml_peaks peaks;
  mlua_check(L, ml_window_close(device, mlua_check_whole(L, 2, "window"), &peaks));
  return push_peaks(L, peaks);
}

static int reset_peak_memory_stats(lua_State *L) {
  mlua_check(L, ml_reset_peak_memory_stats(mlua_check_device(L, 1)));
  return 0;
}

static int reset_peak(lua_State *L) {
  mlua_check(L, ml_reset_peak(mlua_check_device(L, 1)));
  return 0;
}

static void set_torch_stat(lua_State *L, const char *key, ml_torch_stat statistics) {
  lua_newtable(L);
  MLUA_SET_STATISTIC(current)
  MLUA_SET_STATISTIC(peak)
  MLUA_SET_STATISTIC(allocated)
  MLUA_SET_STATISTIC(freed)
  lua_setfield(L, -2, key);
}

static void set_torch_pool_stat(lua_State *L, const char *key, const ml_torch_pool_stat *stat) {
  lua_newtable(L);
  set_torch_stat(L, "all", stat->all);
  set_torch_stat(L, "small_pool", stat->small_pool);
  set_torch_stat(L, "large_pool", stat->large_pool);
  lua_setfield(L, -2, key);
}

static int push_torch_stats(lua_State *L, ml_torch_stats statistics) {
  lua_newtable(L);
#define SET_POOL_STAT(name) set_torch_pool_stat(L, #name, &statistics.name);
#define SET_PLAIN_STAT(name) set_torch_stat(L, #name, statistics.name);
  ML_TORCH_POOL_STATS(SET_POOL_STAT)
  ML_TORCH_PLAIN_STATS(SET_PLAIN_STAT)
  ML_TORCH_COUNTS(MLUA_SET_STATISTIC)
  MLUA_SET_STATISTIC(max_split_size)
  return 1;
}

static int torch_stats(lua_State *L) {
  ml_torch_stats stats;
  mlua_check(L, ml_get_torch_stats(mlua_check_device(L, 1), &stats));
  return push_torch_stats(L, stats);
}

static int push_driver_stats(lua_State *L, ml_driver_stats statistics) {
  lua_createtable(L, 0, sizeof statistics / sizeof(uint64_t));
  MLUA_SET_STATISTIC(driver_calls)
  MLUA_SET_STATISTIC(driver_time_ns)
#define SET_COUNT(call) MLUA_SET_STATISTIC(call##s)
  ML_DRIVER_CALLS(SET_COUNT)
  return 1;
}

static int driver_stats(lua_State *L) {
  ml_driver_stats stats;
  mlua_check(L, ml_get_driver_stats(mlua_check_device(L, 1), &stats));
  return push_driver_stats(L, stats);
}

static int replay_driver_stats(lua_State *L) {
  ml_driver_stats stats;
  mlua_check(L, ml_replay_driver_stats(mlua_check_replay(L), &stats));
  return push_driver_stats(L, stats);
}

static int replay_memory_stats(lua_State *L) {
  ml_pool_stats stats;
  mlua_check(L, ml_replay_stats(mlua_check_replay(L), &stats));
  return push_pool_stats(L, stats);
}

static int replay_lifetime_peaks(lua_State *L) {
  ml_peaks peaks;
  mlua_check(L, ml_replay_lifetime_peaks(mlua_check_replay(L), &peaks));
  return push_peaks(L, peaks);
}

static int replay_torch_stats(lua_State *L) {
  ml_torch_stats stats;
  mlua_check(L, ml_replay_torch_stats(mlua_check_replay(L), &stats));
  return push_torch_stats(L, stats);
}

/* ---- Gauges of the memory that no pool holds. None polls, waits or resets anything. ---- */

static int tracked_bytes(lua_State *L) {
  ml_bank *bank;
  mlua_check(L, ml_counters_for(mlua_check_device(L, 1), &bank));
  lua_pushnumber(L, (double)atomic_load(&bank->external_bytes));
  return 1;
}

static int bounce_bytes(lua_State *L) {
  lua_pushnumber(L, (double)ml_bounce_held_bytes());
  return 1;
}

static void end_watcher(const ml_watcher *watcher) {
  if (watcher->watch) ml_watcher_end(*watcher);
}

/* Calls a function, and returns the highest total of the device's bank meanwhile. */
static int peak_total(lua_State *L) {
  ml_device device = mlua_check_device(L, 1);
  ml_bank *bank;
  mlua_check(L, ml_counters_for(device, &bank));
  ML_RELEASED_BY(end_watcher) ml_watcher watcher = {0};
  mlua_check(L, ml_watcher_begin(bank, device, &watcher));
  uint64_t at_first = ml_bank_total(bank);
  lua_settop(L, 2);
  lua_call(L, 0, 0);
  lua_pushnumber(L, (double)ml_max(at_first, ml_watcher_end(watcher)));
  watcher.watch = NULL;
  return 1;
}

void mlua_add_telemetry(lua_State *L) {
  static const luaL_Reg methods[] = {{"memory_stats", memory_stats},
                                     {"counters", counters},
                                     {"lifetime_peaks", lifetime_peaks},
                                     {"reset_peak_memory_stats", reset_peak_memory_stats},
                                     {"reset_peak", reset_peak},
                                     {"track_alloc", track_alloc},
                                     {"track_free", track_free},
                                     {"driver_stats", driver_stats},
                                     {0}};
  static const luaL_Reg internal[] = {
      {"measure", open_window}, {"end_measure", close_window}, {"torch_stats", torch_stats}, {0}};
  static const luaL_Reg of_replay[] = {{"memory_stats", replay_memory_stats},
                                       {"lifetime_peaks", replay_lifetime_peaks},
                                       {"torch_stats", replay_torch_stats},
                                       {"driver_stats", replay_driver_stats},
                                       {0}};
  static const luaL_Reg of_gauges[] = {{"tracked_bytes", tracked_bytes},
                                       {"bounce_bytes", bounce_bytes},
                                       {"peak_total", peak_total},
                                       {0}};
  mlua_add_functions(L, "Device", methods);
  mlua_add_functions(L, "internal", internal);
  mlua_add_functions(L, "Replay", of_replay);
  mlua_add_functions(L, "internal.gauges", of_gauges);
}
