/* A hash map from any 64-bit key to a number. Zero-initialise to start. */
#ifndef ML_CORE_MAP_H
#define ML_CORE_MAP_H

#include "memlab/status.h"

#define ML_MAP_NONE UINT32_MAX /* The value of an absent key, which no key can be given. */

typedef struct ml_map {
  struct ml_map_slot *slots;
  size_t count, slot_count;
} ml_map;

uint32_t ml_map_get(const ml_map *map, uint64_t key);

/* Replaces the value that the key had. */
ml_status ml_map_put(ml_map *map, uint64_t key, uint32_t value);

/* For a map that numbers its keys from 0 as they come: the key's number, which may be new. */
ml_status ml_map_number(ml_map *map, uint64_t key, uint32_t *number);

/* Removes the key and returns the value that it had. */
uint32_t ml_map_take(ml_map *map, uint64_t key);

/* Leaves it empty, and fit for use again. */
void ml_map_destroy(ml_map *map);

#endif
