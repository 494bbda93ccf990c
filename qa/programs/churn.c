/* A tracer's worst case: nothing but free and malloc, reached through 256
 * different call paths that are about 20 frames deep.
 *
 *   churn THREADS PAIRS_PER_THREAD
 */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_THREADS = 64, HELD = 1024, PAIRS_PER_VISIT = 8, STEM = 8, BRANCHINGS = 8 };

/* Aligned so that two threads never share a cache line. */
static struct __attribute__((aligned(128))) state {
    void *held[HELD];
    uint64_t seed;
} states[MAX_THREADS];

static long pairs;

static inline uint32_t draw(struct state *s) {
    s->seed = s->seed * 6364136223846793005u + 1442695040888963407u;
    return s->seed >> 32;
}

/* Keeps the caller's frame on the stack, which a tail call would not. */
static inline void keep_frame(void) { __asm__ volatile(""); }

__attribute__((noipa)) static void visit(struct state *s) {
    for (int pair = 0; pair < PAIRS_PER_VISIT; pair++) {
        uint32_t bits = draw(s);
        void **block = &s->held[bits % HELD];
        free(*block);
        *block = malloc(16 + bits / HELD % 240);
    }
}

/* A route is a bit string under a leading 1; each bit picks the next function. */
typedef void step(struct state *, uint32_t route);
static step even, odd;

#define STEP(name)                                                             \
    __attribute__((noipa)) static void name(struct state *s, uint32_t route) { \
        if (route == 1)                                                        \
            visit(s);                                                          \
        else                                                                   \
            (route % 2 ? odd : even)(s, route / 2);                            \
        keep_frame();                                                          \
    }
STEP(even)
STEP(odd)

__attribute__((noipa)) static void stem(struct state *s, int frames) {
    if (frames > 1)
        stem(s, frames - 1);
    else
        for (long left = pairs; left > 0; left -= PAIRS_PER_VISIT)
            even(s, 1 << BRANCHINGS | draw(s) >> (32 - BRANCHINGS));
    keep_frame();
}

static void *run(void *state) {
    stem(state, STEM);
    return NULL;
}

int main(int argc, char **argv) {
    int threads = argc == 3 ? atoi(argv[1]) : 0;
    if (threads < 1 || threads > MAX_THREADS) {
        fputs("usage: churn THREADS PAIRS_PER_THREAD\n", stderr);
        return 2;
    }
    pairs = atol(argv[2]);
    pthread_t ids[MAX_THREADS];
    for (int i = 0; i < threads; i++) {
        states[i].seed = i + 1;
        if (pthread_create(&ids[i], NULL, run, &states[i]))
            return 1;
    }
    for (int i = 0; i < threads; i++)
        pthread_join(ids[i], NULL);
}
