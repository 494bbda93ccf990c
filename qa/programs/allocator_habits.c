/* allocator_habits CASE: what programs do with and beside an allocator. With -DPLUGIN, only `lose`. */
#include <dlfcn.h>
#include <pthread.h>

#include "check.h"

#ifdef MIMALLOC
void *mi_malloc(size_t), *mi_realloc(void *, size_t), *mi_heap_new(void), *mi_heap_malloc(void *, size_t);
void mi_free(void *), mi_heap_delete(void *);
size_t mi_malloc_usable_size(const void *);

void lose(void) {
    for (int i = 0; i < 100; i++)
        CHECK(mi_malloc(100));
#ifdef POOL
    free(malloc(1));
#endif
}
#else
void lose(void) __attribute__((weak));
#endif

#ifndef PLUGIN
int mallctl(const char *, void *, size_t *, void *, size_t) __attribute__((weak));

static pthread_barrier_t barrier;

static void *idle(void *unused) { return pthread_barrier_wait(&barrier), unused; }
static void *work(void *unused) { return free(malloc(10)), unused; }

/* As each ends, it frees what libc has kept of others, and that is its first heap call. */
static void run_idle_threads(void) {
    pthread_t thread;
    pthread_barrier_init(&barrier, NULL, 21);
    for (int round = 0; round < 5; round++) {
        for (int i = 0; i < 20; i++)
            CHECK(pthread_create(&thread, NULL, idle, NULL) == 0 && pthread_detach(thread) == 0);
        idle(NULL);
        usleep(50000);
        CHECK(pthread_create(&thread, NULL, work, NULL) == 0 && pthread_join(thread, NULL) == 0);
    }
}

/* tcmalloc has a function of this name. */
__attribute__((noipa)) static int tc_free(int *number) { return *number; }

int main(int argc, char **argv) {
#define IS(name) !strcmp(argv[1], name)
    if (IS("idle-threads"))
        run_idle_threads();
    if (IS("same-name"))
        CHECK(tc_free(&argc) == 2);
    if (IS("lose"))
        lose();
    if (IS("dlclose") || IS("_exit") || IS("return") || IS("wait")) {
        void *plugin = dlopen(argv[2], RTLD_NOW);
        ((void (*)(void))dlsym(plugin, "lose"))();
        if (IS("_exit"))
            _exit(0);
        if (IS("wait"))
            say("loaded"), getchar();
        CHECK(!IS("dlclose") || dlclose(plugin) == 0);
    }
    if (IS("destroy") || IS("reset") || IS("purge")) {
        char name[40];
        unsigned arena;
        CHECK(mallctl("arenas.create", &arena, &(size_t){sizeof arena}, NULL, 0) == 0);
        sprintf(name, "arena.%u.%s", arena, argv[1]);
        CHECK(mallctl(name, NULL, NULL, NULL, 0) == 0);
    }
    if (IS("dlsym"))
        say("%d", !!dlsym(RTLD_DEFAULT, "closefrom"));
#ifdef MIMALLOC
    if (IS("room")) {
        char *block = mi_malloc(100);
        size_t room = mi_malloc_usable_size(block);
        block = mi_realloc(memset(block, 'x', room), 1000);
        CHECK(room > 100 && block[room - 1] == 'x');
        mi_free(block);
    }
    for (int i = 0; IS("heaps") && i < 200; i++) {
        void *heap = mi_heap_new();
        mi_free(mi_heap_malloc(heap, 64));
        mi_heap_delete(heap);
    }
#endif
    return 0;
}
#endif
