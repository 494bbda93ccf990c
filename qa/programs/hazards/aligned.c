/* Prints what each aligned allocator makes of good and bad requests, and at the
 * end how many succeeded and failed. */
#include <malloc.h>
#include <stdint.h>

#include "../check.h"

static int successes, failures;

static void show(const char *name, void *block, size_t alignment) {
    int aligned = alignment && (uintptr_t)block % alignment == 0 && !(alignment & (alignment - 1));
    say("%s %zu: block %d, aligned %d, errno %d", name, alignment, !!block, aligned, errno);
    ++*(block ? &successes : &failures);
    errno = 0;
}

int main(void) {
    size_t alignments[] = {0, 1, 3, 8, 24, 64, 4096, 1 << 20, SIZE_MAX / 2 + 1, SIZE_MAX};
    size_t sizes[] = {0, 100, SIZE_MAX - 100};
    for (size_t s = 0; s < LENGTH(sizes); s++) {
        for (size_t a = 0; a < LENGTH(alignments); a++) {
            size_t alignment = alignments[a];
            show("aligned_alloc", aligned_alloc(alignment, sizes[s]), alignment);
            show("memalign", memalign(alignment, sizes[s]), alignment);
            void *block = &block;
            int error = posix_memalign(&block, alignment, sizes[s]);
            say("error %d, untouched %d", error, block == &block);
            show("posix_memalign", error ? NULL : block, alignment);
        }
        show("valloc", valloc(sizes[s]), 4096);
        show("pvalloc", pvalloc(sizes[s]), 4096);
    }
    say("%d %d", successes, failures);
}
