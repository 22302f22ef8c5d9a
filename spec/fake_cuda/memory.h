/* Memory of every kind, and how a card reaches it. */
#ifndef FAKE_CUDA_MEMORY_H
#define FAKE_CUDA_MEMORY_H

#include "resources.h"

enum { PAGE = 4096, SMALL_ALIGNMENT = 512, GRANULE = 2 << 20 };

/* Host pages, which cost nothing until they are touched. */
typedef struct backing {
  void *pages;
  uint64_t length;
  unsigned char *bytes;
} backing;

typedef struct memory {
  resource base;
  backing backing;
  unsigned flags;
  CUmemAccess_flags access[MAX_CARDS]; /* What the kernels of each card may do. */
} memory;

/* The bytes have the alignment asked for, and a small alignment is never bettered. */
CUresult map_backing(uint64_t size, uint64_t alignment, backing *mapped);
void unmap_backing(const backing *mapped);

/* Backing that counts against a card's capacity. */
CUresult take_card_memory(card *owner, uint64_t size, backing *taken);
void return_card_memory(card *owner, uint64_t size, const backing *taken);

void allow_every_card(memory *shared, CUmemAccess_flags access);

/* Waits for the work of the owner's context first. False if no such memory starts there. */
bool free_after_work(resource_kind kind, uint64_t start);

/* Where an address lies in host memory, and how far the same memory goes on. */
typedef struct window {
  uint64_t start, size; /* The size is 0 if the address cannot be reached. */
  unsigned char *bytes;
  resource_kind kind;
  bool is_writable;
} window;

/* Both need either lock. A copy also reaches other cards, and host memory that is not mapped. */
window kernel_window(const card *user, uint64_t address);
window copy_window(uint64_t address);

bool is_pageable(uint64_t address);

/* What a stream's end does to the managed memory that is attached to it alone. */
void detach_from(uint64_t stream_handle);

#endif
