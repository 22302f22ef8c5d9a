/* Reads YAML into nodes that remember their lines: see YamlNode in bindings/lua/types/. An alias
 * gives the very node of its anchor, so a small file cannot expand into a large one. */
#include <yaml.h>

#include "core/error.h"
#include "core/unwinding.h"
#include "format/input.h"
#include "native/binding.h"

enum { ANCHORS = 2 /* The index of a table of nodes by anchor. */ };

typedef struct reader {
  lua_State *L;
  ml_file_limits limits;
  yaml_parser_t parser;
  yaml_event_t event;
  const char *text, *problem;
  size_t problem_line;
} reader;

static bool fail(reader *self, const char *problem) {
  self->problem = problem;
  self->problem_line = self->event.start_mark.line + 1;
  return false;
}

static bool advance(reader *self) {
  yaml_event_delete(&self->event);
  if (yaml_parser_parse(&self->parser, &self->event)) return true;

  const yaml_parser_t *parser = &self->parser;
  if (!parser->problem) mlua_check(self->L, ml_fail_no_host_memory());
  self->problem = parser->problem;
  self->problem_line = parser->problem_mark.line + 1;
  if (parser->error == YAML_SCANNER_ERROR && *parser->buffer.pointer == '\t')
    self->problem = "found a tab, and YAML indents only with spaces";
  else if (parser->context)
    self->problem = lua_pushfstring(self->L, "%s (%s from line %d)", self->problem, parser->context,
                                    (int)parser->context_mark.line + 1);
  if (parser->error == YAML_READER_ERROR) /* It knows only the byte. */
    for (size_t i = 0; i < parser->problem_offset; i++) self->problem_line += self->text[i] == '\n';
  return false;
}

static void push_node(const reader *self, const char *kind, const yaml_char_t *anchor) {
  lua_newtable(self->L);
  mlua_set_text(self->L, "kind", kind);
  mlua_set_number(self->L, "line", (double)self->event.start_mark.line + 1);
  if (!anchor) return;
  lua_pushvalue(self->L, -1);
  lua_setfield(self->L, ANCHORS, (const char *)anchor);
}

static bool read_node(reader *self, uint64_t depth);

static bool read_children(reader *self, yaml_event_type_t end, uint64_t depth) {
  if (ml_check_nesting(&self->limits, depth) != ML_OK) return fail(self, ml_last_error_cause());
  while (advance(self)) {
    if (self->event.type == end) return true;
    if (!read_node(self, depth)) return false;
    mlua_append(self->L);
  }
  return false;
}

/* Pushes the node that starts at the current event. */
static bool read_node(reader *self, uint64_t depth) {
  lua_State *L = self->L;
  const yaml_event_t *event = &self->event;
  if (!lua_checkstack(L, LUA_MINSTACK)) return fail(self, "nested deeper than Lua has memory for");
  switch (event->type) {
  case YAML_SEQUENCE_START_EVENT:
    push_node(self, "list", event->data.sequence_start.anchor);
    return read_children(self, YAML_SEQUENCE_END_EVENT, depth + 1);
  case YAML_MAPPING_START_EVENT:
    push_node(self, "mapping", event->data.mapping_start.anchor);
    return read_children(self, YAML_MAPPING_END_EVENT, depth + 1);
  case YAML_ALIAS_EVENT:
    lua_getfield(L, ANCHORS, (const char *)event->data.alias.anchor);
    return !lua_isnil(L, -1) || fail(self, "found an alias with no anchor");
  default:
    push_node(self, "scalar", event->data.scalar.anchor);
    lua_pushlstring(L, (const char *)event->data.scalar.value, event->data.scalar.length);
    lua_setfield(L, -2, "text");
    lua_pushboolean(L, event->data.scalar.style != YAML_PLAIN_SCALAR_STYLE);
    lua_setfield(L, -2, "quoted");
    return true;
  }
}

/* Appends each document's root to the list on top of the stack. */
static bool read_documents(reader *self) {
  while (advance(self)) {
    if (self->event.type == YAML_STREAM_END_EVENT) return true;
    if (self->event.type != YAML_DOCUMENT_START_EVENT) continue;
    if (!advance(self) || !read_node(self, 0)) return false;
    mlua_append(self->L);
  }
  return false;
}

static void close_reader(reader *self) {
  yaml_event_delete(&self->event);
  yaml_parser_delete(&self->parser);
}

static int parse_yaml(lua_State *L) {
  size_t length;
  ML_RELEASED_BY(close_reader) reader self = {.L = L, .text = luaL_checklstring(L, 1, &length)};
  self.limits = mlua_check_file_limits(L, 2);
  lua_settop(L, ANCHORS - 1);
  lua_newtable(L);
  lua_newtable(L);
  if (!yaml_parser_initialize(&self.parser)) mlua_check(L, ml_fail_no_host_memory());
  yaml_parser_set_input_string(&self.parser, (const unsigned char *)self.text, length);
  if (read_documents(&self)) return 1;

  lua_pushnil(L);
  lua_pushstring(L, self.problem);
  lua_pushnumber(L, (double)self.problem_line);
  return 3;
}

void mlua_add_yaml(lua_State *L) {
  static const luaL_Reg internal[] = {{"parse_yaml", parse_yaml}, {0}};
  mlua_add_functions(L, "internal", internal);
}
