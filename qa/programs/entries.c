/* Calls every C entry point of the allocator, in steps. */
#include <dlfcn.h>
#include <stdint.h>

#include "tally.h"

#pragma GCC diagnostic ignored "-Wuse-after-free"

/* jemalloc's, and null with any other allocator. */
__attribute__((weak)) void *mallocx(size_t, int), *rallocx(void *, size_t, int);
__attribute__((weak)) size_t xallocx(void *, size_t, size_t, int);
__attribute__((weak)) void dallocx(void *, int), sdallocx(void *, size_t, int);

static volatile size_t impossible = SIZE_MAX / 2;

static void *posix_aligned(size_t alignment, size_t size) {
    void *block;
    return posix_memalign(&block, alignment, size) ? NULL : block;
}

static void plain(int has_pvalloc) {
    /* In a program that is not PIE, this gives malloc an address in the program itself. */
    void *(*volatile by_pointer)(size_t) = malloc;
    PAIR(by_pointer(100), free(block));
    PAIR(malloc(0), free(block));
    PAIR(malloc(3 << 20), free(block));
    PAIR(calloc(7, 33), free(block));
    PAIR(posix_aligned(256, 1000), free(block));
    PAIR(aligned_alloc(64, 640), free(block));
    PAIR(memalign(128, 50), free(block));
    PAIR(valloc(5000), free(block));
    if (has_pvalloc)
        PAIR(pvalloc(5000), free(block));
    free(NULL);
    heap_step("free of null");
}

/* Some allocators bring their own versions of these. */
static void through_libc(void) {
    PAIR(strdup("a copy"), free(block));
    PAIR(strndup("a part of it", 6), free(block));
}

static void resizing(void) {
    PAIR(realloc(NULL, 40), free(block));
    PAIR(reallocarray(NULL, 5, 40), free(block));
    void *block = got(malloc(10));
    size_t sizes[] = {11, 5000, 2 << 20, 4 << 20, 30};
    for (size_t i = 0; i < LENGTH(sizes); i++)
        block = got(realloc(giving(block), sizes[i]));
    heap_step("realloc");
    block = got(reallocarray(giving(block), 30, 30));
    heap_step("reallocarray");
    /* mimalloc answers with a new block, the others with null. */
    if ((block = realloc(giving(block), 0)))
        got(block);
    heap_step("realloc to zero");
}

static void failing(void) {
    void *block = got(malloc(10));
    refused(malloc(impossible));
    refused(calloc(impossible, 4));
    refused(posix_aligned(64, impossible));
    refused(posix_aligned(3, 10));
    heap_step("failed allocations");
    refused(realloc(block, impossible));
    refused(reallocarray(block, impossible, 4));
    heap_step("failed resizes");
}

static void extended(void) {
    enum { ALIGN_256 = 8 };
    PAIR(mallocx(100, 0), dallocx(block, 0));
    PAIR(mallocx(100, ALIGN_256), sdallocx(block, 100, ALIGN_256));
    PAIR(mallocx(100, 0), free(block));
    PAIR(malloc(100), sdallocx(block, 100, 0));
    void *block = got(rallocx(giving(got(mallocx(10, 0))), 1 << 20, 0));
    heap_step("rallocx");
    refused(mallocx(impossible, 0));
    refused(rallocx(block, impossible, 0));
    heap_step("failed mallocx and rallocx");
    CHECK(xallocx(giving(block), 1 << 19, 0, 0) == 1 << 19);
    got(block);
    heap_step("xallocx");
}

int main(void) {
    /* Not just by the weak reference, which the linker settles for good in a program that is not PIE. */
    int on_jemalloc = mallocx || dlsym(RTLD_DEFAULT, "mallocx");
    begin_heap();
    plain(!on_jemalloc);
    through_libc();
    resizing();
    failing();
    if (mallocx)
        extended();
    end();
}
