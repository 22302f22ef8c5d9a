/* A *scene* uses some part of the library. It is played once with no failure, and then once for
 * each turn of the fake host or call of the fake driver, with that one failing.
 *
 * A call that fails must say so truthfully, and leave every device sound. What the scene observes
 * must be what it observed with no failure. Once the props are put away, nothing may be left. */
#ifndef SPEC_FAULTS_SCENE_H
#define SPEC_FAULTS_SCENE_H

#include "support.h"

typedef void scene_body(ml_device_config config);

/* Each host turn fails in two ways. If it fails once, the call is made again and the scene goes on.
 * If the failure lasts, the scene ends there, and its props are put away with no memory to be had.
 * On `cuda` each driver call then fails, as a fault and as a full card, which also ends it. */
void fail_each_turn(scene_body *play, ml_device_config config);

/* For what a process does only once: each turn is in a child of a caller that has not done it yet.
 * What such a scene leaves is kept on purpose, so it is not taken for a leak. */
void fail_each_first_turn(scene_body *play, ml_device_config config);

#define HERE(text) ((place){text, __FILE__, __LINE__})

typedef struct place {
  const char *text, *file;
  int line;
} place;

/* A call that has changed nothing if it fails, so that it can be made again. */
#define STEP(call) STEP_GIVING(ML_OK, call)
#define STEP_GIVING(expected, call)                                                                \
  while (has_failed(call, expected, HERE(#call))) go_on_or_end()

/* A call that uses up its object, so that its failure always ends the scene. */
#define ONE_WAY_STEP(call)                                                                         \
  do {                                                                                             \
    if (has_failed(call, ML_OK, HERE(#call))) end_scene();                                         \
  } while (0)

/* A failure is reported once, unless this says that the next step may have been spoilt by it. */
void expect_report_again(void);

#define OBSERVE(number) observe((uint64_t)(number), HERE(#number))
#define OBSERVE_TEXT(text) observe(hash_of_text(text), HERE(#text))
#define OBSERVE_FILE(path) observe(hash_of_file(path), HERE(#path))

bool has_failed(ml_status status, ml_status expected, place at);
void go_on_or_end(void);
_Noreturn void end_scene(void);
void observe(uint64_t value, place at);

uint64_t hash_of_bytes(const void *bytes, size_t size);
uint64_t hash_of_text(const char *text);
uint64_t hash_of_file(const char *path);

#endif
