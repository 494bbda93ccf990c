// Fills the heap with blocks of a few sizes, by every way to get one, and frees them all, again and
// again. So the allocator gives the same pages to other sizes. The sums come from the allocator.
#include <malloc.h>

#include <new>

#include "steps.h"

namespace {
enum Way { MALLOC, CALLOC, REALLOC, ALIGNED, NEW, ALIGNED_NEW, WAYS };
constexpr std::align_val_t ALIGNMENT{64};

struct {
    void *block;
    Way way;
} held[20000];
unsigned long seed = 1, counts[2], bytes[2];

unsigned draw(unsigned limit) {
    seed = seed * 6364136223846793005u + 1442695040888963407u;
    return (seed >> 33) % limit;
}

void *noted(int is_release, void *block) {
    counts[is_release]++, bytes[is_release] += malloc_usable_size(block);
    return block;
}

void *acquire(Way way, size_t size) {
    switch (way) {
    case MALLOC: return malloc(size);
    case CALLOC: return calloc(1, size);
    case REALLOC: return realloc(noted(1, noted(0, malloc(1 + draw(2 * size)))), size);
    case ALIGNED: return memalign(32 << draw(3), size);
    case NEW: return operator new(size);
    default: return operator new(size, ALIGNMENT);
    }
}

void release(Way way, void *block) {
    if (way == NEW)
        operator delete(block);
    else if (way == ALIGNED_NEW)
        operator delete(block, ALIGNMENT);
    else
        free(block);
}
}

int main() {
    begin();
    for (int round = 0; round < 24; round++) {
        // Aligned blocks come late, since they can keep the agent from remembering a page's size.
        size_t least = 1 + draw(round % 4 ? 300 : 6000), count = LENGTH(held) / (least / 300 + 1);
        counts[0] = counts[1] = bytes[0] = bytes[1] = 0;
        for (size_t turn = 0; turn < 2 * count; turn++) {
            auto &it = held[turn < count ? turn : draw(count)];
            if (turn >= count)
                release(it.way, noted(1, it.block));
            do
                it.way = draw(2) ? MALLOC : Way(draw(WAYS));
            while (round < 16 && (it.way == ALIGNED || it.way == ALIGNED_NEW));
            it.block = noted(0, acquire(it.way, draw(5000) ? least + draw(64) : draw(400000) + 1));
        }
        for (size_t index = 0; index < count; index++)
            release(held[index].way, noted(1, held[index].block));
        step("round", "memory.alloc.count=%lu memory.alloc.bytes=%lu memory.free.count=%lu memory.free.bytes=%lu",
             counts[0], bytes[0], counts[1], bytes[1]);
    }
    end();
}
