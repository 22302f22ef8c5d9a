/* Time, in nanoseconds. Real devices follow the host's monotonic clock. Simulated ones follow a
 * virtual clock that moves only when someone sleeps or waits. They all share clock 0 unless their
 * configuration names another, which lets independent experiments run side by side. */
#ifndef MEMLAB_CLOCK_H
#define MEMLAB_CLOCK_H

#include "memlab/status.h"

ML_BEGIN_DECLS

typedef uint8_t ml_virtual_clock;

ML_API uint64_t ml_virtual_now(ml_virtual_clock clock);
ML_API ml_status ml_virtual_sleep(ml_virtual_clock clock, uint64_t nanoseconds);

/* Back to 0. Meant for a clock that no open device follows. */
ML_API void ml_virtual_rewind(ml_virtual_clock clock);

ML_API uint64_t ml_real_now(void);
ML_API ml_status ml_real_sleep(uint64_t nanoseconds);

/* While set, every real wait in the process ends with ML_INTERRUPTED. Safe in a signal handler. */
ML_API void ml_interrupt(bool interrupted);
ML_API bool ml_is_interrupted(void);

ML_END_DECLS

#endif
