/* From text to steps. This is no validator: it leaves the matching of types to ptxas. */
#include <ctype.h>
#include <string.h>

#include "helpers.h"
#include "ptx.h"

/* Operands: r a register, v any value, a an [address], p a [parameter], l a label. */
typedef struct mnemonic {
  const char *name, *operands;
  operation operation;
  uint8_t bytes; /* If 0, a type follows the name. */
} mnemonic;

static const mnemonic mnemonics[] = {
    {"mov", "rv", MOVE, 0},
    {"ld.param", "rp", MOVE, 0},
    {"cvt.u64.u32", "rv", MOVE, 8},
    {"add", "rvv", ADD, 0},
    {"add.f32", "rrr", ADD_F32, 4},
    {"add.f64", "rrr", ADD_F64, 8},
    {"mad.lo", "rvvv", MULTIPLY_ADD, 0},
    {"mad.wide.u32", "rvvv", MULTIPLY_ADD, 8},
    {"mul.wide.u32", "rvv", MULTIPLY_ADD, 8},
    {"and", "rvv", AND, 0},
    {"xor", "rvv", XOR, 0},
    {"shr", "rvv", SHIFT_RIGHT, 0},
    {"min", "rvv", MINIMUM, 0},
    {"setp.eq", "rvv", IS_EQUAL, 0},
    {"setp.ne", "rvv", IS_UNEQUAL, 0},
    {"setp.lt", "rvv", IS_LESS, 0},
    {"setp.ge", "rvv", IS_AT_LEAST, 0},
    {"ld", "ra", LOAD, 0},
    {"ld.volatile", "ra", LOAD_VOLATILE, 0},
    {"st", "av", STORE, 0},
    {"st.volatile", "av", STORE_VOLATILE, 0},
    {"membar.gl", "", FENCE, 8},
    {"bra", "l", BRANCH, 8},
    {"ret", "", RETURN, 8},
};

static const char *const fixed_names[FIXED_SLOTS] = {"0",        "%tid.x",    "%ntid.x",
                                                     "%ctaid.x", "%nctaid.x", "%globaltimer"};

typedef enum role { VALUE, PARAMETER, REGISTER, LABEL, AWAITED_LABEL } role;

typedef struct decoder {
  const char *rest;
  char token[MAX_NAME]; /* Empty at the end of the text. */
  kernel *kernel;
  size_t step_count, slot_count;
  char names[MAX_SLOTS][MAX_NAME];
  role roles[MAX_SLOTS];
} decoder;

static bool is_in_word(char c) { return c && (isalnum((unsigned char)c) || strchr("_.%$", c)); }

static void advance(decoder *self) {
  const char *start = self->rest + strspn(self->rest, " \t\r\n");
  while (strncmp(start, "//", 2) == 0) {
    start += strcspn(start, "\n");
    start += strspn(start, " \t\r\n");
  }
  const char *end = start;
  while (is_in_word(*end)) end++;
  if (end == start && *end) end++;
  snprintf(self->token, sizeof self->token, "%.*s", (int)(end - start), start);
  self->rest = end;
}

static bool accept(decoder *self, const char *token) {
  if (strcmp(self->token, token) != 0) return false;
  advance(self);
  return true;
}

/* 0 for a type that is not an unsigned integer or plain bits. */
static uint8_t bytes_of(const char *type) {
  if (type[0] != '.' || (type[1] != 'u' && type[1] != 'b')) return 0;
  if (strcmp(type + 2, "8") == 0) return 1;
  if (strcmp(type + 2, "32") == 0) return 4;
  return strcmp(type + 2, "64") == 0 ? 8 : 0;
}

static bool find_slot(const decoder *self, uint8_t *slot) {
  for (*slot = 0; *slot < self->slot_count; ++*slot)
    if (strcmp(self->names[*slot], self->token) == 0) return true;
  return false;
}

static bool add_slot(decoder *self, role given, uint8_t *slot) {
  if (!is_in_word(self->token[0]) || find_slot(self, slot) || *slot == MAX_SLOTS) return false;
  memcpy(self->names[*slot], self->token, MAX_NAME);
  self->roles[self->slot_count++] = given;
  return true;
}

static bool declare(decoder *self, role given) {
  uint8_t slot;
  if (!add_slot(self, given, &slot)) return false;
  advance(self);
  return true;
}

static bool add_constant(decoder *self, uint8_t *slot) {
  char *end;
  uint64_t value = strtoull(self->token, &end, 0);
  if (*end || !add_slot(self, VALUE, slot)) return false;
  self->kernel->slots[*slot] = value;
  return true;
}

static bool resolve(decoder *self, char shape, uint8_t *slot) {
  if (!find_slot(self, slot))
    return shape == 'l' ? add_slot(self, AWAITED_LABEL, slot)
                        : shape == 'v' && add_constant(self, slot);
  role found = self->roles[*slot];
  if (shape == 'l') return found == LABEL || found == AWAITED_LABEL;
  if (shape == 'p') return found == PARAMETER;
  return found == REGISTER || (shape == 'v' && found == VALUE);
}

static bool decode_operand(decoder *self, char shape, uint8_t *slot) {
  bool is_bracketed = shape == 'a' || shape == 'p';
  if (is_bracketed && !accept(self, "[")) return false;
  if (!resolve(self, shape, slot)) return false;
  advance(self);
  return !is_bracketed || accept(self, "]");
}

static const mnemonic *find_mnemonic(const char *token, uint8_t *bytes) {
  for (const mnemonic *each = mnemonics; each < mnemonics + COUNT_OF(mnemonics); each++) {
    size_t length = strlen(each->name);
    if (strncmp(token, each->name, length) != 0) continue;
    *bytes = each->bytes ? each->bytes : bytes_of(token + length);
    if (each->bytes ? token[length] == '\0' : *bytes > 0) return each;
  }
  return NULL;
}

/* Operands and a guard that are left out are SLOT_ZERO, which suits them. */
static bool decode_step(decoder *self) {
  if (self->step_count == MAX_STEPS - 1) return false;
  step *added = &self->kernel->steps[self->step_count++];
  if (accept(self, "@")) {
    added->runs_on = !accept(self, "!");
    if (!decode_operand(self, 'r', &added->guard)) return false;
  }
  const mnemonic *known = find_mnemonic(self->token, &added->bytes);
  if (!known) return false;
  advance(self);
  for (size_t i = 0; known->operands[i]; i++) {
    if (i > 0 && !accept(self, ",")) return false;
    if (!decode_operand(self, known->operands[i], &added->operands[i])) return false;
  }
  bool reads_timer = known->operation == MOVE && added->operands[1] == SLOT_TIMER;
  added->operation = reads_timer ? READ_TIMER : known->operation;
  return accept(self, ";");
}

static bool decode_label(decoder *self) {
  uint8_t slot;
  if (!resolve(self, 'l', &slot) || self->roles[slot] == LABEL) return false;
  self->roles[slot] = LABEL;
  self->kernel->slots[slot] = self->step_count;
  advance(self);
  return accept(self, ":");
}

static bool decode_registers(decoder *self) {
  if (bytes_of(self->token) == 0 && strcmp(self->token, ".pred") != 0) return false;
  advance(self);
  do {
    if (!declare(self, REGISTER)) return false;
  } while (accept(self, ","));
  return accept(self, ";");
}

static bool decode_statement(decoder *self) {
  if (accept(self, ".reg")) return decode_registers(self);
  return *self->rest == ':' ? decode_label(self) : decode_step(self);
}

static bool decode_parameters(decoder *self) {
  kernel *made = self->kernel;
  do {
    if (!accept(self, ".param") || made->parameter_count == MAX_PARAMETERS) return false;
    uint8_t bytes = bytes_of(self->token);
    made->parameter_bytes[made->parameter_count++] = bytes;
    if (bytes == 0) return false;
    advance(self);
    if (!declare(self, PARAMETER)) return false;
  } while (accept(self, ","));
  return true;
}

static bool decode_kernel(decoder *self, kernel *made) {
  self->kernel = made;
  self->step_count = 0;
  self->slot_count = FIXED_SLOTS;
  if (!accept(self, ".visible") || !accept(self, ".entry")) return false;
  memcpy(made->name, self->token, MAX_NAME);
  advance(self);
  if (!accept(self, "(") || !decode_parameters(self) || !accept(self, ")") || !accept(self, "{"))
    return false;
  while (!accept(self, "}"))
    if (!decode_statement(self)) return false;
  made->steps[self->step_count].operation = RETURN;
  for (size_t i = 0; i < self->slot_count; i++) {
    if (self->roles[i] != AWAITED_LABEL) continue;
    memcpy(self->token, self->names[i], MAX_NAME); /* For the message. */
    return false;
  }
  return true;
}

static bool accept_directive(decoder *self, const char *name) {
  if (!accept(self, name)) return false;
  advance(self);
  return true;
}

CUresult decode_ptx(const char *text, program *decoded) {
  decoder self = {.rest = text};
  for (size_t i = 0; i < FIXED_SLOTS; i++) snprintf(self.names[i], MAX_NAME, "%s", fixed_names[i]);
  advance(&self);
  bool is_valid = accept_directive(&self, ".version") && accept_directive(&self, ".target") &&
                  accept(&self, ".address_size") && accept(&self, "64");
  while (is_valid && self.token[0])
    is_valid = decoded->kernel_count < MAX_KERNELS &&
               decode_kernel(&self, &decoded->kernels[decoded->kernel_count++]);
  REQUIRE(is_valid, INVALID_PTX, "the PTX is wrong, or beyond the fake, at '%s'", self.token);
  return CUDA_SUCCESS;
}
