/* An allocator that rtrace does not know, with a run of pages for each thread, whose names are hidden. */
#include <stddef.h>
#include <sys/mman.h>

#define RUN (1 << 20)

static __thread char *next;

__attribute__((visibility("hidden"), noipa)) void *malloc(size_t size) {
    if (!next && madvise(next = mmap(NULL, RUN, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), RUN, MADV_RANDOM))
        return NULL;
    return (next += size) - size;
}

int main(void) { return !malloc(100); }
