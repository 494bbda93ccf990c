/* peak THREADS: each holds 1000 blocks of 1000 bytes at the same moment, frees
 * them, and then holds fewer. With 0 the main thread does so alone. */
#include <pthread.h>

#include "check.h"

static pthread_barrier_t barrier;

static void hold(int count) {
    void *blocks[count];
    for (int i = 0; i < count; i++)
        CHECK(blocks[i] = malloc(1000));
    pthread_barrier_wait(&barrier);
    for (int i = 0; i < count; i++)
        free(blocks[i]);
}

static void *work(void *unused) {
    hold(1000);
    hold(3);
    return unused;
}

int main(int argc, char **argv) {
    int count = atoi(argv[1]);
    pthread_barrier_init(&barrier, NULL, count ? count : 1);
    if (count == 0)
        work(NULL);
    pthread_t threads[count + 1];
    for (int i = 0; i < count; i++)
        CHECK(pthread_create(&threads[i], NULL, work, NULL) == 0);
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}
