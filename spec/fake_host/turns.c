#include "turns.h"

#include <errno.h>
#include <link.h>
#include <stdatomic.h>
#include <sys/auxv.h>

#include "fake_host.h"
#include "ledger.h"

static _Atomic uintptr_t loader_start, loader_size;
static atomic_bool is_watching, failure_lasts;
static atomic_long countdown;
static const char *_Atomic failed_call;

static _Thread_local int spared_depth;

static int find_loader(struct dl_phdr_info *object, size_t size, void *unused) {
  (void)size, (void)unused;
  if (object->dlpi_addr != getauxval(AT_BASE)) return 0;
  loader_start = object->dlpi_addr;
  for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum;
       part++)
    if (part->p_type == PT_LOAD) loader_size = part->p_vaddr + part->p_memsz;
  return 1;
}

bool is_watched(const void *caller) {
  return is_watching && spared_depth == 0 && (uintptr_t)caller - loader_start >= loader_size;
}

bool must_fail(const char *call) {
  if (countdown > 0 && --countdown == 0)
    failed_call = call;
  else if (!failed_call || !failure_lasts)
    return false;
  errno = ENOMEM;
  return true;
}

void fake_host_fail(long nth, bool lasts) {
  if (!loader_start) dl_iterate_phdr(find_loader, NULL);
  ledger_restart();
  failed_call = NULL;
  failure_lasts = lasts;
  countdown = nth;
  is_watching = true;
}

void fake_host_recover(void) {
  countdown = 0;
  failure_lasts = false;
}

const char *fake_host_failed_call(void) { return failed_call; }

void fake_host_spare_thread(bool is_spared) { spared_depth += is_spared ? 1 : -1; }
