/* Has the imports of an allocator. With -DHEAP it also calls malloc, and takes its address. */
#include <stdlib.h>
#include <sys/mman.h>

__thread int calls;
void *(*volatile allocate)(size_t);

int main(void) {
    calls++;
    madvise(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096, MADV_DONTNEED);
#ifdef HEAP
    allocate = malloc;
    return !malloc(100);
#endif
}
