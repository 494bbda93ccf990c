/* With -DSHIM, a library to preload before all others, whose calloc counts its calls. The program
 * prints how many of its own got there, and whether free has one address however that is taken. */
#include <dlfcn.h>

#include "check.h"

#ifdef SHIM
int calls;
void (*const release)(void *) = free;

void *calloc(size_t count, size_t each) {
    void *volatile block = malloc(count * each);
    calls++;
    return block ? memset(block, 0, count * each) : NULL;
}
#else
int main(void) {
    int *calls = dlsym(RTLD_DEFAULT, "calls"), before = *calls;
    for (int turn = 0; turn < 100; turn++)
        free(calloc(1, 40));
    void **release = dlsym(RTLD_DEFAULT, "release"), *found = dlsym(RTLD_DEFAULT, "free");
    say("%d %d", *calls - before, *release == found);
}
#endif
