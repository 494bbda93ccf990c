/* calloc is the first call of the process, and of a new thread. */
#include <pthread.h>

#include "../check.h"

static void *work(void *unused) { return calloc(3, 8); }

int main(void) {
    CHECK(calloc(3, 8));
    pthread_t thread;
    void *block;
    CHECK(pthread_create(&thread, NULL, work, NULL) == 0);
    CHECK(pthread_join(thread, &block) == 0 && block);
}
