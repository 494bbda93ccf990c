/* A service with 2^DEPTH steady sites of 256 KiB that turn over, heavy churn, a leak of 64 bytes
 * for each request, and a leak of one descriptor a second. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { BLOCKS = 4 };
static void *held[1 << 13][BLOCKS];
static volatile int turns[2];

/* Each path has a stack of its own. */
__attribute__((noipa, optimize("O0"))) static void *steady(int path, int depth) {
    void *block;
    if (depth == 0)
        return malloc(65536);
    if (path & 1)
        block = steady(path / 2, depth - 1), turns[0]++;
    else
        block = steady(path / 2, depth - 1), turns[1]++;
    return block;
}

__attribute__((noipa)) static void *xmalloc(size_t size) {
    void *block = malloc(size);
    if (!block)
        abort();
    return block;
}

__attribute__((noipa)) static void remember(void) { *(volatile char *)xmalloc(64) = 1; }

__attribute__((noipa)) static void reopen(void) { turns[0] = open("/dev/null", O_RDONLY); }

int main(int argc, char **argv) {
    int depth = atoi(argv[argc - 1]), slots = BLOCKS << depth;
    time_t last = 0;
    for (long step = 0;; step++) {
        int slot = step < slots ? step : rand() % slots;
        free(held[slot / BLOCKS][slot % BLOCKS]);
        held[slot / BLOCKS][slot % BLOCKS] = steady(slot / BLOCKS, depth);
        if (step == slots)
            puts("ready"), fflush(stdout);
        if (step < slots)
            continue;
        free(malloc(8192));
        if (step % 8 == 0)
            remember(), usleep(1000);
        if (time(0) != last)
            last = time(0), reopen();
    }
}
