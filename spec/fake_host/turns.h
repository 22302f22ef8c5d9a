/* Which calls count, and which of them fail. */
#ifndef FAKE_HOST_TURNS_H
#define FAKE_HOST_TURNS_H

#include <stdbool.h>

/* False too until a test first asks for a failure. */
bool is_watched(const void *caller);

/* Takes a turn. If it fails, errno is ENOMEM. */
bool must_fail(const char *call);

#endif
