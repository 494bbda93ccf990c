/* Prints how many bytes of stack the first calls of a thread, a signal handler
 * and a forked child use. Link with -z now, or the loader's use hides the rest. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>

#include "../check.h"

enum { STACK = 16 << 10, PAGE = 4096, PAINT = 0xa5 };

static char *bottom;

/* A stack above a guard page. */
static char *new_stack(size_t size) {
    char *guard = mmap(NULL, PAGE + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(guard != MAP_FAILED && mprotect(guard, PAGE, PROT_NONE) == 0);
    return bottom = guard + PAGE;
}

__attribute__((noipa)) static long depth_of(void (*calls)(void)) {
    char *top = __builtin_frame_address(0);
    volatile char *byte;
    for (byte = bottom; byte < top - 128; byte++)
        *byte = PAINT;
    calls();
    for (byte = bottom; *byte == (char)PAINT;)
        byte++;
    return top - byte;
}

static void use_heap(void) { free(realloc(calloc(1, 100), 1 << 20)); }
static void use_file(void) { CHECK(close(open("/dev/null", O_RDONLY)) == 0); }

static pid_t child;
static long depth;

static void fork_and_use_heap(void) {
    if ((child = fork()) == 0)
        use_heap();
}

static void raw_fork_and_use_heap(void) {
    if ((child = _Fork()) == 0)
        use_heap();
}

static void *on_thread(void *calls) {
    child = -1;
    depth = depth_of(calls);
    if (child > 0) {
        reap(child);
        return NULL;
    }
    say("%ld", depth);
    if (child == 0)
        _exit(0);
    return NULL;
}

static void on_signal(int number) { depth = depth_of(use_file); }

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "handler")) {
        /* The kernel's signal frame takes a share that depends on the processor. */
        size_t size = sysconf(_SC_MINSIGSTKSZ) + 4096;
        stack_t stack = {.ss_sp = new_stack(size), .ss_size = size};
        struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_ONSTACK};
        CHECK(sigaltstack(&stack, NULL) == 0 && sigaction(SIGUSR1, &action, NULL) == 0);
        raise(SIGUSR1);
        say("%ld", depth);
        return 0;
    }
    void (*calls)(void) = !strcmp(argv[1], "fork")    ? fork_and_use_heap
                          : !strcmp(argv[1], "_Fork") ? raw_fork_and_use_heap
                                                      : use_heap;
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    CHECK(pthread_attr_setstack(&attributes, new_stack(STACK), STACK) == 0);
    CHECK(pthread_create(&thread, &attributes, on_thread, calls) == 0);
    pthread_join(thread, NULL);
}
