/* Preloaded, it runs the command in BEFORE_MAIN, with the program's pid in $PPID, and then main. At
 * the exit it writes two times in seconds to ./times: the processor time that its thread took during
 * the command, and how long main ran. */
#include <dlfcn.h>
#include <time.h>

#include "check.h"

typedef int main_function(int, char **, char **);
static main_function *program;
static double borrowed, began;

static double now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void finish(void) {
    double ran = now(CLOCK_MONOTONIC) - began;
    FILE *file = fopen("times", "w");
    CHECK(file && fprintf(file, "%f %f", borrowed, ran) > 0 && fclose(file) == 0);
}

static int first(int argc, char **argv, char **) {
    unsetenv("LD_PRELOAD");
    double before = now(CLOCK_THREAD_CPUTIME_ID);
    CHECK(system(getenv("BEFORE_MAIN")) == 0);
    borrowed = now(CLOCK_THREAD_CPUTIME_ID) - before;
    atexit(finish);
    began = now(CLOCK_MONOTONIC);
    return program(argc, argv, environ);
}

int __libc_start_main(main_function *main, int argc, char **argv, void *a, void *b, void *c, void *d) {
    int (*next)(main_function *, int, char **, void *, void *, void *, void *) = dlsym(RTLD_NEXT, __func__);
    program = main;
    /* As a tail call, which leaves libc's frames the outermost. */
    return next(first, argc, argv, a, b, c, d);
}
