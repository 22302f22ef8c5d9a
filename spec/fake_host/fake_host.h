/* Controls for a host that runs out of memory and threads on demand, which only tests load.
 *
 * It stands in front of the C library, or of a sanitizer, so it sees what libraries allocate on
 * memlab's behalf too. Each allocation, mapping or new thread is one *turn*. The dynamic loader is
 * *spared*: its calls are neither counted nor failed. */
#ifndef FAKE_HOST_H
#define FAKE_HOST_H

#include <stdbool.h>
#include <stddef.h>

#pragma GCC visibility push(default)

/* Forgets what is held, and fails the nth next turn; if it `lasts`, every later one too. With an
 * nth of 0 it only watches. */
void fake_host_fail(long nth, bool lasts);
/* Ends the failures, and goes on watching. */
void fake_host_recover(void);
/* Such as "calloc". NULL until the latest fake_host_fail has struck. */
const char *fake_host_failed_call(void);

/* Spares the calling thread, or no longer does. Such pairs nest. */
void fake_host_spare_thread(bool is_spared);

/* The call that made something since fake_host_fail which is not yet freed, unmapped, joined or
 * closed; or NULL. Its size in bytes goes to `size`. */
const char *fake_host_leak(size_t *size);

#pragma GCC visibility pop

#endif
