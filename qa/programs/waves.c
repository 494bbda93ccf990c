/* Threads come and go, four at a time. Each leaks one block, and frees another
 * from a key's destructor, as late in its life as it can. */
#include <limits.h>
#include <pthread.h>

#include "check.h"

enum { WIDTH = 4 };

static pthread_barrier_t barrier;
static pthread_key_t key;
static __thread int destructor_rounds;

static void free_late(void *block) {
    if (++destructor_rounds < PTHREAD_DESTRUCTOR_ITERATIONS)
        pthread_setspecific(key, block);
    else
        free(block);
}

static void *work(void *unused) {
    leak(1, 24);
    pthread_setspecific(key, malloc(24));
    pthread_barrier_wait(&barrier);
    return unused;
}

static void waves(int count) {
    while (count-- > 0) {
        pthread_t threads[WIDTH];
        for (int i = 0; i < WIDTH; i++)
            CHECK(pthread_create(&threads[i], NULL, work, NULL) == 0);
        for (int i = 0; i < WIDTH; i++)
            pthread_join(threads[i], NULL);
    }
}

int main(void) {
    pthread_barrier_init(&barrier, NULL, WIDTH);
    pthread_key_create(&key, free_late);
    waves(100);
    checkpoint("warm");
    waves(1000);
    checkpoint("done");
}
