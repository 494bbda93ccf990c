/* With -DSHIM, a library whose `aligned_alloc` calls each function that has a fast path. Without, a
 * program that leaks 100 blocks through it. */
#include "check.h"

#ifdef SHIM
void *aligned_alloc(size_t alignment, size_t size) {
    CHECK(alignment <= 16);
    void *volatile block = malloc(size);
    free(block);
    block = calloc(1, size);
    free(block);
    block = NULL;
    block = realloc(block, 1);
    return realloc(block, size);
}
#else
int main(void) {
    for (int i = 0; i < 100; i++) {
        void *volatile block = aligned_alloc(16, 64);
        CHECK(block);
    }
}
#endif
