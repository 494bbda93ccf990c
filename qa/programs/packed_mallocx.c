/* A program with an unaligned reference to mallocx, and a library of it that calls mallocx. */
#include <stdlib.h>

void *mallocx(size_t, int);
void keep(int blocks);

#ifdef LIBRARY
void *volatile last;

void keep(int blocks) {
    while (blocks--) last = mallocx(100, 0);
}
#else
struct __attribute__((packed)) {
    char tag;
    void *(*allocate)(size_t, int);
} packed = {1, mallocx};

int main(int argc, char **argv) { keep(argc > 1 ? atoi(argv[1]) : 0); }
#endif
