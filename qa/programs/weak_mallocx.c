/* Looks for jemalloc in the two ways that libraries such as folly do. */
#include <dlfcn.h>

#include "check.h"

__attribute__((weak)) void *mallocx(size_t, int);

int main(void) { say("weak %d, dlsym %d", !!mallocx, !!dlsym(RTLD_DEFAULT, "mallocx")); }
