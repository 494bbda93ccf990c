/* Allocates by more routes than a thread's cache of stacks has numbers for, over and over. A route is
 * the bits of the size, from the lowest: each picks the next function. */
#include <stdlib.h>

enum { BITS = 13, ROUNDS = 4, VISITS = 5 };

typedef void step(size_t rest, size_t size);
static step zero, one;

#define STEP(name)                                                      \
    __attribute__((noipa)) static void name(size_t rest, size_t size) { \
        if (rest == 1) {                                                \
            void *volatile block = malloc(size);                        \
            free(block);                                                \
        } else {                                                        \
            (rest % 2 ? one : zero)(rest / 2, size);                    \
        }                                                               \
        __asm__ volatile("");                                           \
    }
STEP(zero)
STEP(one)

int main(void) {
    for (int round = 0; round < ROUNDS; round++)
        for (size_t size = 1 << BITS; size < 2 << BITS; size++)
            for (int visit = 0; visit < VISITS; visit++)
                (size % 2 ? one : zero)(size / 2, size);
}
