/* Two threads take turns to hold 3,000 blocks of 1,000 bytes. The first frees
 * its blocks and then makes no call until the second is done.
 *
 *   peak_turns before   the main thread is first, before it starts the other
 *   peak_turns after    the same, once it has started the other
 */
#include <pthread.h>
#include <string.h>

#include "check.h"

enum { BLOCKS = 3000 };

static pthread_barrier_t turn;

static void hold(void) {
    void *volatile blocks[BLOCKS];
    for (int i = 0; i < BLOCKS; i++)
        CHECK(blocks[i] = malloc(1000));
    for (int i = 0; i < BLOCKS; i++)
        free(blocks[i]);
}

static void *second(void *unused) {
    pthread_barrier_wait(&turn);
    hold();
    return unused;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    int is_before = strcmp(argv[1], "before") == 0;
    pthread_barrier_init(&turn, NULL, 2);
    if (is_before)
        hold();
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, second, NULL) == 0);
    if (!is_before)
        hold();
    pthread_barrier_wait(&turn);
    pthread_join(thread, NULL);
}
