/* two_leakers COUNT: two threads each leak COUNT four-byte blocks at one call site. */
#include <pthread.h>

#include "../check.h"

static pthread_barrier_t barrier;

static void *work(void *count) {
    pthread_barrier_wait(&barrier);
    leak(atol(count), 4);
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t threads[2];
    pthread_barrier_init(&barrier, NULL, 2);
    for (int i = 0; i < 2; i++)
        CHECK(pthread_create(&threads[i], NULL, work, argv[1]) == 0);
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
}
