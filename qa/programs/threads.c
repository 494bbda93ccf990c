/* Many threads allocate at once, then each frees its neighbour's blocks. */
#include <pthread.h>

#include "tally.h"

#ifndef THREADS
#define THREADS 200
#endif

enum { CHURN = 2000, KEPT = 100 };

static pthread_barrier_t barrier;
static void *kept[THREADS][KEPT];

static void meet(void) { pthread_barrier_wait(&barrier); }

static void *work(void *argument) {
    long self = (long)argument;
    meet();
    for (int i = 0; i < CHURN; i++)
        free(giving(got(malloc(1 + (self + i) % 300))));
    for (int i = 0; i < KEPT; i++)
        kept[self][i] = got(calloc(1, 1 + i));
    meet();
    meet();
    for (int i = 0; i < KEPT; i += 2)
        free(giving(kept[(self + 1) % THREADS][i]));
    return NULL;
}

int main(void) {
    /* With small stacks glibc keeps every ended thread's, and frees nothing of its own. */
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 128 << 10);
    pthread_barrier_init(&barrier, NULL, THREADS + 1);
    pthread_t threads[THREADS];
    for (long i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], &small, work, (void *)i) == 0);

    begin_heap();
    meet();
    meet();
    heap_step("all allocate");
    meet();
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    heap_step("all free and end");
    end();
}
