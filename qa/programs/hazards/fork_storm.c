/* Forks a thousand children while other threads allocate. Each child allocates
 * three blocks and frees one. */
#include <pthread.h>

#include "../check.h"

static _Atomic int stop;

static void *work(void *unused) {
    while (!stop) {
        for (int i = 0; i < 1000; i++)
            free(malloc(2000));
        /* Leaves a small machine some time for the children. */
        usleep(50);
    }
    return unused;
}

int main(void) {
    pthread_t threads[3];
    for (size_t i = 0; i < LENGTH(threads); i++)
        CHECK(pthread_create(&threads[i], NULL, work, NULL) == 0);
    leak(50, 24);
    for (int i = 0; i < 1000; i++) {
        pid_t child = fork();
        if (child == 0) {
            leak(2, 24);
            free(malloc(24));
            exit(0);
        }
        reap(child);
    }
    stop = 1;
    for (size_t i = 0; i < LENGTH(threads); i++)
        pthread_join(threads[i], NULL);
}
