/* Loads two plugins with RTLD_DEEPBIND. -DPRIVATE builds one with an allocator
 * of its own, and -DSHARING one that trades libc's blocks with the host. */
#include <dlfcn.h>

#include "../check.h"

#if defined PRIVATE
static char arena[64];
static int frees;

void *malloc(size_t size) { return arena; }
void free(void *block) { frees += block == arena; }

int stays_private(void) {
    /* Through the library's relocations, which the compiler could otherwise skip. */
    void *(*volatile allocate)(size_t) = malloc;
    void (*volatile release)(void *) = free;
    release(allocate(10));
    return frees == 1;
}
#elif defined SHARING
void *trade(void *block) {
    free(block);
    return malloc(100);
}
#else
static void *find(const char *library, const char *name) {
    void *handle = dlopen(library, RTLD_NOW | RTLD_DEEPBIND);
    CHECK(handle);
    return dlsym(handle, name);
}

int main(void) {
    int (*stays_private)(void) = find("./private.so", "stays_private");
    void *(*trade)(void *) = find("./sharing.so", "trade");
    CHECK(stays_private());
    for (int i = 0; i < 100; i++) {
        free(trade(malloc(50)));
        free(trade(NULL));
    }
}
#endif
