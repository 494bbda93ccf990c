/* The library, or with -DUSER a program that keeps 2 of 3 blocks and 40 of 60 bytes. */
#include "pool.h"

#include "../check.h"

#ifdef USER
#ifdef PACKED
/* A reference that is not aligned, and comes before the others. */
struct __attribute__((packed)) {
    char kind;
    void (*give)(void *);
} packed = {1, pool_give};
#endif

int main(void) {
    void *blocks[4];
    for (int i = 0; i < 4; i++)
        CHECK(pool_take(&blocks[i], 10 * i) == (i ? 0 : -1));
    pool_give(blocks[2]);
    return 0;
}
#else
#ifdef MOVED
__asm__(".text\n.fill 32, 1, 0x90");
#endif
int pool_take(void **block, int size) { return size && (*block = malloc(size)) ? 0 : -1; }
void pool_give(void *block) { free(block); }
#endif
