/* Takes, resizes and frees blocks at random, with sizes on both sides of each power of two. A resize
 * is often by a little, so that an allocator may keep a block that is too large. */
#include <stdint.h>

#include "tally.h"

enum { PLACES = 200, ROUNDS = 8, STEPS = 20000 };

static struct {
    void *block;
    size_t size;
} held[PLACES];

static size_t any_size(void) {
    long size = (16L << lrand48() % 15) + lrand48() % 64 - 32;
    return size > 0 ? size : 1;
}

static size_t size_near(size_t size) { return 1 + size * (60 + lrand48() % 70) / 100; }

static void change(void **block, size_t *size) {
    static volatile size_t too_much = SIZE_MAX / 2;
    int way = lrand48() % 16;
    if (!*block) {
        *size = any_size();
        *block = got(way % 3 == 0 ? malloc(*size) : way % 3 == 1 ? calloc(*size, 1) : realloc(*block, *size));
    } else if (way == 0) {
        refused(realloc(*block, too_much));
    } else if (way < 10) {
        *size = way < 4 ? any_size() : size_near(*size);
        *block = got(realloc(giving(*block), *size));
    } else {
        free(giving(*block));
        *block = NULL;
    }
}

int main(void) {
    begin_heap();
    for (int round = 0; round < ROUNDS; round++) {
        for (int step = 0; step < STEPS; step++) {
            int place = lrand48() % PLACES;
            change(&held[place].block, &held[place].size);
        }
        heap_step("round");
    }
    end();
}
