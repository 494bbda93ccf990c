/* A program's own account of its heap, with sizes from its allocator. */
#pragma once

#include <malloc.h>

#include "steps.h"

static struct {
    long allocs, alloc_bytes, frees, free_bytes, failures;
} tally;

static inline void tally_add(long *figure, long amount) {
    __atomic_fetch_add(figure, amount, __ATOMIC_RELAXED);
}

/* Notes a block that was just allocated. */
static inline void *got(void *block) {
    CHECK(block);
    tally_add(&tally.allocs, 1);
    tally_add(&tally.alloc_bytes, malloc_usable_size(block));
    return block;
}

/* Notes a block that is about to be freed. */
static inline void *giving(void *block) {
    tally_add(&tally.frees, 1);
    tally_add(&tally.free_bytes, malloc_usable_size(block));
    return block;
}

/* Notes a call that had to fail. */
static inline void refused(void *block) {
    CHECK(!block);
    tally_add(&tally.failures, 1);
}

static inline void begin_heap(void) {
    /* tcmalloc allocates in its first malloc_usable_size. */
    void *block = malloc(1);
    CHECK(malloc_usable_size(block) > 0);
    free(block);
    begin();
}

/* A step whose changes are those noted since the last. */
static inline void heap_step(const char *name) {
    step(name,
         "memory.alloc.count=%ld memory.alloc.bytes=%ld memory.free.count=%ld memory.free.bytes=%ld "
         "memory.fail.count=%ld",
         tally.allocs, tally.alloc_bytes, tally.frees, tally.free_bytes, tally.failures);
    memset(&tally, 0, sizeof tally);
}

/* Allocates two blocks, frees one as `block` and leaks the other. */
#define PAIR(allocate, release)                \
    do {                                       \
        got(allocate);                         \
        void *block = giving(got(allocate));   \
        release;                               \
        heap_step(#allocate " and " #release); \
    } while (0)
