/* What has been made and not yet given back, as ranges of addresses. Any thread may call these. */
#ifndef FAKE_HOST_LEDGER_H
#define FAKE_HOST_LEDGER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

void ledger_restart(void);
void ledger_add(const char *call, uintptr_t start, size_t size);

/* Each says whether there was any. The second may take part of an entry. */
bool ledger_remove(uintptr_t start, size_t *size);
bool ledger_remove_range(uintptr_t start, size_t size);

#endif
