/* With -DSHIM, a library that defines `mmap` by way of its own `mmap64`. Without, a program that
 * calls both and says how many calls the library saw. */
#include <dlfcn.h>
#include <sys/mman.h>

#include "../check.h"

#ifdef SHIM
int shim_calls;

void *mmap64(void *hint, size_t length, int protection, int flags, int fd, off64_t offset) {
    shim_calls++;
    return ((typeof(&mmap64))dlsym(RTLD_NEXT, "mmap64"))(hint, length, protection, flags, fd, offset);
}

void *mmap(void *hint, size_t length, int protection, int flags, int fd, off_t offset) {
    return mmap64(hint, length, protection, flags, fd, offset);
}
#else
int main(void) {
    CHECK(mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
    CHECK(mmap64(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
    say("%d", *(int *)dlsym(RTLD_DEFAULT, "shim_calls"));
}
#endif
