/* Allocates through 2^17 different stacks, at changing sizes, and loses one byte under the last. */
#include <stdlib.h>

#define APART __attribute__((noipa))
#define DEPTH 17

static void left(unsigned path, int depth), right(unsigned path, int depth);

APART static void leaf(unsigned path) {
    if (path == (1u << DEPTH) - 1) {
        *(volatile char *)malloc(1) = 0;
        return;
    }
    for (int shift = 0; shift < 3; shift++) free(malloc((100 + path % 1000) << shift));
}

#define GO_ON (depth == DEPTH ? leaf(path) : (path >> depth & 1 ? right : left)(path, depth + 1))

APART static void left(unsigned path, int depth) {
    GO_ON;
    __asm__ volatile("nop");
}

APART static void right(unsigned path, int depth) {
    GO_ON;
    __asm__ volatile("");
}

int main(void) {
    for (unsigned path = 0; path < 1u << DEPTH; path++) (path & 1 ? right : left)(path, 1);
}
