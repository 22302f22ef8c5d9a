/* A file that may be a recording or a log, and a log's findings as tables. */
#include "format/log/log.h"

#include <math.h>

#include "core/numbers.h"
#include "core/unwinding.h"
#include "format/formats.h"
#include "native/binding.h"

static void set_known(lua_State *L, const char *key, int64_t number) {
  if (number != ML_LOG_NO_NUMBER) mlua_set_number(L, key, (double)number);
}

/* Any larger size is given as this, so that a sum of two is still a size. */
#define IMPOSSIBLE_SIZE 0x1p62

static void push_figure(lua_State *L, ml_figure figure) {
  lua_createtable(L, 0, 2);
  mlua_set_number(L, "bytes", fmin(round(figure.bytes), IMPOSSIBLE_SIZE));
  mlua_set_number(L, "step", figure.step);
}

static void set_sender(lua_State *L, const ml_sender *sender) {
  set_known(L, "rank", sender->rank);
  set_known(L, "pid", sender->pid);
  if (*sender->host) mlua_set_text(L, "host", sender->host);
}

static void set_statement(lua_State *L, const ml_statement *statement) {
#define NAME_OF(name) #name,
  static const char *const names[] = {ML_LOG_FIGURES(NAME_OF)};
#undef NAME_OF
  set_known(L, "gpu", statement->gpu);
  lua_newtable(L);
  for (size_t i = 0; i < ML_FIGURE_COUNT; i++) {
    if (statement->figures[i].step == 0) continue;
    push_figure(L, statement->figures[i]);
    lua_setfield(L, -2, names[i]);
  }
  lua_setfield(L, -2, "figures");

  lua_newtable(L);
  for (size_t i = 0; i < ml_min(statement->process_count, ML_LOG_PROCESSES); i++) {
    push_figure(L, statement->processes[i].used);
    set_known(L, "pid", statement->processes[i].pid);
    mlua_append(L);
  }
  lua_setfield(L, -2, "processes");
  mlua_set_number(L, "process_bytes", round(statement->process_bytes));
}

static void push_message(lua_State *L, const ml_message *message) {
  lua_newtable(L);
  mlua_set_text(L, "kind", message->kind);
  mlua_set_text(L, "wording", message->wording);
  mlua_set_text(L, "platform", message->platform);
  mlua_set_text(L, "remark", message->remark);
  mlua_set_text(L, "prefix", message->prefix);
  mlua_set_number(L, "line", (double)message->line);
  mlua_set_number(L, "count", (double)message->count);
  set_sender(L, &message->sender);
  set_statement(L, &message->statement);
}

static void push_table(lua_State *L, const ml_table *table) {
  lua_newtable(L);
  mlua_set_text(L, "kind", table->kind == ML_NVIDIA_SMI ? "nvidia_smi" : "memory_summary");
  mlua_set_number(L, "line", (double)table->line);
  set_sender(L, &table->sender);
  lua_pushlstring(L, table->text, table->length);
  lua_setfield(L, -2, "text");
}

static void set_file(lua_State *L, const ml_log *log, uint32_t file) {
  if (log->files.count == 0) return;
  mlua_set_text(L, "file", log->files.items[file]);
  mlua_set_number(L, "file_position", (double)file + 1);
}

static void push_log(lua_State *L, const ml_log *log) {
  lua_newtable(L);
  mlua_set_number(L, "omitted", (double)log->omitted);
  mlua_set_text(L, "damage", log->damage);
  lua_newtable(L);
  for (size_t i = 0; i < log->messages.count; i++) {
    push_message(L, &log->messages.items[i]);
    set_file(L, log, log->messages.items[i].file);
    mlua_set_number(L, "position", (double)i + 1);
    mlua_append(L);
  }
  lua_setfield(L, -2, "messages");
  lua_newtable(L);
  for (size_t i = 0; i < log->tables.count; i++) {
    push_table(L, &log->tables.items[i]);
    set_file(L, log, log->tables.items[i].file);
    mlua_append(L);
  }
  lua_setfield(L, -2, "tables");
}

/* Gives a trace, a log after nil, or for a job's folder perhaps both. */
static int load(lua_State *L) {
  const char *path = mlua_check_text(L, 1, "the path");
  ml_file_limits limits = mlua_check_file_limits(L, 2);
  ml_trace **trace = mlua_new_trace(L);
  ML_RELEASED_BY(ml_log_destroy) ml_log log = {0};
  mlua_check(L, ml_load(path, &limits, trace, &log));
  if (*trace)
    mlua_return_trace(L, ML_OK);
  else
    lua_pushnil(L);
  if (log.messages.count == 0) return 1;
  push_log(L, &log);
  return 2;
}

void mlua_add_log(lua_State *L) {
  static const luaL_Reg internal[] = {{"load", load}, {0}};
  mlua_add_functions(L, "internal.log", internal);
  mlua_set_number(L, "impossible_size", IMPOSSIBLE_SIZE);
}
