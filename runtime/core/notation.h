/* Telling how a number was written, for a message that names why it is refused. */
#ifndef ML_CORE_NOTATION_H
#define ML_CORE_NOTATION_H

#include <stdbool.h>

/* Whether the text starts as "1.23E+09" or "1,2e9" does. */
bool ml_is_scientific(const char *text);

#endif
