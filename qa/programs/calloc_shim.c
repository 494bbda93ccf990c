/* With -DSHIM, a library that defines `calloc` by way of `malloc`. Without, a program that leaks 100
 * blocks through it. */
#include "check.h"

#ifdef SHIM
void *calloc(size_t count, size_t size) {
    void *volatile block = malloc(count * size);
    return block ? memset(block, 0, count * size) : NULL;
}
#else
int main(void) {
    for (int i = 0; i < 100; i++) {
        void *volatile block = calloc(3, 10);
        CHECK(block);
    }
}
#endif
