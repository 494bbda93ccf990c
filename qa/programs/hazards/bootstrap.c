/* Resizes and frees blocks that were allocated before the agent was ready.
 * -DEARLY builds a library whose constructor allocates, and -DWRAPPER a preload
 * whose dlsym does. */
#include <dlfcn.h>

#include "../check.h"

extern char *early_blocks[256];
extern size_t early_count;

#if defined EARLY
char *early_blocks[256];
size_t early_count;

__attribute__((constructor)) static void allocate_early(void) {
    char *block = strcpy(malloc(100), "early");
    early_blocks[early_count++] = block;
}
#elif defined WRAPPER
void *dlsym(void *handle, const char *name) {
    char *block = strcpy(calloc(1, 100), "early");
    CHECK(early_count < LENGTH(early_blocks));
    early_blocks[early_count++] = block;
    void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
    return real(handle, name);
}
#else
int main(void) {
    CHECK(dlsym(RTLD_DEFAULT, "puts"));
    CHECK(early_count >= 2);
    for (size_t i = 0; i < early_count; i++) {
        char *block = i % 2 ? early_blocks[i] : realloc(early_blocks[i], 5000);
        CHECK(!strcmp(block, "early"));
        free(block);
    }
}
#endif
