/* roots CASE [lose]: holds blocks from a place that is easy to overlook. `lose` loses one besides. */
#include <argp.h>
#include <err.h>
#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdint.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "../check.h"

#define APART __attribute__((noipa))
#define IS(name) !strcmp(chosen, name)
enum { STACK = 1 << 16 };

void *volatile global;
static const char *chosen;
static sem_t parked;
static int silent[2];
static ucontext_t scheduler, fiber;
static pthread_t first;

static void *map(size_t size) {
    return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

APART static void park(int unused) {
    void *volatile request = malloc(111);
    sem_post(&parked);
    while (request)
        pause();
}

/* Leaves its thread's own stack with a live frame, which is below `stack` if that lies there. */
APART static void switch_to(void *stack) {
    void *volatile queue = malloc(222);
    if (IS("signal-stack")) {
        sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = STACK}, NULL);
        sigaction(SIGUSR1, &(struct sigaction){.sa_handler = park, .sa_flags = SA_ONSTACK}, NULL);
        raise(SIGUSR1);
    }
    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK};
    makecontext(&fiber, (void (*)(void))park, 0);
    swapcontext(&scheduler, &fiber);
    free(queue);
}

static void *work(void *unused) {
    char inner[STACK] = {0};
    /* From glibc 2.42 a guard is no mapping of its own, and a stack merges with its neighbours. */
    if (IS("unguarded-fiber")) {
        enum { GUARD_INSTALL = 102 };
        pthread_attr_t own;
        void *bottom;
        pthread_getattr_np(pthread_self(), &own);
        pthread_attr_getstack(&own, &bottom, &(size_t){0});
        pthread_attr_destroy(&own);
        madvise(bottom, 4096, GUARD_INSTALL);
    }
    if (IS("result"))
        return sem_post(&parked), malloc(10);
    if (IS("own-stack"))
        park(0);
    if (IS("epoll")) {
        int set = epoll_create1(0);
        sem_post(&parked);
        CHECK(epoll_wait(set, &(struct epoll_event){0}, 1, -1) >= 0);
    }
    if (IS("in-libc")) {
        /* Only frames of libc's have the buffer that it fills, and the one that it has acquired. */
        FILE *input = fdopen(silent[0], "r");
        char *word;
        sem_post(&parked);
        return write(silent[1], "ab", 2) && fscanf(input, "%ms", &word) ? word : NULL;
    }
    if (IS("argument")) {
        FILE *input = fdopen(silent[0], "r");
        sem_post(&parked);
        global = fgets(malloc(100), 100, input);
    }
    switch_to(IS("inner-fiber") || IS("signal-stack") ? inner : IS("heap-fiber") ? malloc(STACK) : map(STACK));
    return unused;
}

static void *outlive(void *unused) {
    pthread_join(first, NULL);
    exit(0);
}

/* Puts an anonymous copy in place of the program's code, as is done for huge pages. */
static int remap_text(struct dl_phdr_info *program, size_t size, void *unused) {
    for (const ElfW(Phdr) *it = program->dlpi_phdr; it < program->dlpi_phdr + program->dlpi_phnum; it++) {
        uintptr_t start = (program->dlpi_addr + it->p_vaddr) & -4096, end = program->dlpi_addr + it->p_vaddr + it->p_memsz;
        if (it->p_type == PT_LOAD && it->p_flags & PF_X) {
            void *copy = memcpy(map(end - start + 4096), (void *)start, (end - start + 4095) & -4096);
            CHECK(mprotect(copy, end - start, PROT_READ | PROT_EXEC) == 0);
            CHECK(mremap(copy, end - start, end - start, MREMAP_MAYMOVE | MREMAP_FIXED, start) != MAP_FAILED);
        }
    }
    return 1;
}

APART static void hold(void) {
    if (IS("text"))
        dl_iterate_phdr(remap_text, NULL);
    if (IS("mmap") || IS("sbrk"))
        ((void **)(IS("mmap") ? map(4096) : sbrk(4096)))[1] = malloc(40);
    if (IS("first-thread"))
        putenv(strdup("HELD=by the environment"));
    for (uintptr_t tag = 1; tag <= 4; tag++) {
        void **node = malloc(64);
        *node = global;
        global = (void *)((uintptr_t)node | (IS("high-tags") ? tag << 48 | 1ul << 47 : IS("low-tags") ? tag : 0));
    }
}

APART static void lose(void) {
    CHECK(malloc(77)); /* lose */
}

int main(int argc, char **argv) {
    chosen = argv[1];
    hold();
    if (argc > 2)
        lose();
    pthread_t thread;
    if (strstr(chosen, "fiber") || strstr(chosen, "stack") || IS("epoll") || IS("result") || IS("in-libc") || IS("argument")) {
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        if (IS("unguarded-fiber"))
            pthread_attr_setguardsize(&attributes, 0);
        if (IS("own-stack"))
            pthread_attr_setstack(&attributes, malloc(16 * STACK), 16 * STACK);
        CHECK(sem_init(&parked, 0, 0) == 0 && pipe(silent) == 0);
        CHECK(pthread_create(&thread, &attributes, work, NULL) == 0);
        sem_wait(&parked);
        usleep(10000);
    }
    if (IS("first-thread")) {
        first = pthread_self();
        pthread_create(&thread, NULL, outlive, NULL);
        pthread_exit(NULL);
    }
    if (IS("argp"))
        argp_parse(&(struct argp){0}, 2, (char *[]){"app", "--usage", NULL}, 0, NULL, NULL);
    if (IS("errx"))
        errx(0, "%s", strdup("held by errx alone"));
    /* `exit` would wait for the lock of a stream that is being read. */
    if (IS("in-libc") || IS("argument"))
        _exit(0);
    return 0;
}
