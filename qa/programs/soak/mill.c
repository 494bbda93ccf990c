/* From the first line of input to the second, THREADS threads fill, resize, check and free
 * HELD blocks at a time. It then prints how many blocks and descriptors came and went. */
#include <fcntl.h>
#include <pthread.h>

#include "../check.h"

static pthread_barrier_t barrier;
static _Atomic long batches;
static _Atomic int stop;

static void batch(unsigned seed) {
    unsigned char *blocks[HELD];
    for (int i = 0; i < HELD; i++) {
        CHECK(blocks[i] = malloc(16 + i));
        memset(blocks[i], seed + i, 16 + i);
    }
    errno = EDOM;
    for (int i = 0; i < HELD; i++) {
        CHECK(blocks[i] = realloc(blocks[i], 100 + (seed + i) % 400));
        for (int byte = 0; byte < 16 + i; byte++)
            CHECK(blocks[i][byte] == (unsigned char)(seed + i));
        free(blocks[i]);
    }
    CHECK(close(open("/dev/null", O_RDONLY)) == 0 && errno == EDOM);
}

static void *work(void *unused) {
    pthread_barrier_wait(&barrier);
    while (!stop) {
        for (int i = 0; i < 10; i++)
            batch(batches++);
        /* The recorder needs a processor too. */
        usleep(500);
    }
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    pthread_barrier_init(&barrier, NULL, THREADS + 1);
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, work, NULL) == 0);
    checkpoint("ready");
    pthread_barrier_wait(&barrier);
    checkpoint("running");
    stop = 1;
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
    char counts[64];
    snprintf(counts, sizeof counts, "%ld %ld", batches * 2 * HELD, batches);
    checkpoint(counts);
}
