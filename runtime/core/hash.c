#include "core/hash.h"

#include <sys/random.h>

uint64_t ml_hash_secret;

/* With no randomness to be had, tables work as well on any honest input. */
__attribute__((constructor)) static void choose_secret(void) {
  if (getrandom(&ml_hash_secret, sizeof ml_hash_secret, GRND_NONBLOCK) < 0) ml_hash_secret = 0;
}

uint64_t ml_hash_text(const char *text) {
  uint64_t hash = ml_hash_secret, word = 0;
  for (; *text; text++) {
    if (word >> 56) {
      hash = ml_hash_add(hash, word);
      word = 0;
    }
    word = word << 8 | (unsigned char)*text;
  }
  return ml_hash_add(hash, word);
}
