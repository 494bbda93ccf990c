/* Loads and unloads the libraries named, which have thread-locals, while older
 * threads allocate and use them. -DPLUGIN builds such a library. */
#include <dlfcn.h>
#include <pthread.h>

#include "../check.h"

#ifdef PLUGIN
static __thread char local[1000];

int touch(void) { return ++local[0]; }
#else
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int (*newest)(void);
static _Atomic int stop;

static void *work(void *unused) {
    while (!stop) {
        for (int i = 0; i < 100; i++)
            free(malloc(50));
        pthread_mutex_lock(&lock);
        if (newest)
            newest();
        pthread_mutex_unlock(&lock);
        sched_yield();
    }
    return unused;
}

static void publish(int (*touch)(void)) {
    pthread_mutex_lock(&lock);
    newest = touch;
    pthread_mutex_unlock(&lock);
}

int main(int argc, char **argv) {
    pthread_t threads[2];
    for (size_t i = 0; i < LENGTH(threads); i++)
        CHECK(pthread_create(&threads[i], NULL, work, NULL) == 0);
    void *libraries[argc];
    for (int round = 0; round < 5; round++) {
        for (int i = 1; i < argc; i++) {
            CHECK(libraries[i] = dlopen(argv[i], RTLD_NOW));
            int (*touch)(void) = dlsym(libraries[i], "touch");
            CHECK(touch() == 1);
            publish(touch);
        }
        publish(NULL);
        for (int i = 1; i < argc; i++)
            CHECK(dlclose(libraries[i]) == 0);
    }
    stop = 1;
    for (size_t i = 0; i < LENGTH(threads); i++)
        pthread_join(threads[i], NULL);
}
#endif
