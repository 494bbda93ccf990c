/* busy MODE: works and checks its own results, until its input has a line or closes. It prints
 * "ready" at the start and "right" at the end, and fails at the first thing that is wrong. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdint.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>

#include "check.h"

#define OWN __attribute__((noipa)) static
enum { THREADS = 4, SLOTS = 256, WAIT_MS = 30 };
static volatile sig_atomic_t is_over;
static void *volatile sink;

static void end(int signal) { is_over = signal; }

static void *heap(void *seed) {
    struct { unsigned char *block; size_t size; } slots[SLOTS] = {0}, *slot;
    for (uint64_t state = (uintptr_t)seed; !is_over;) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        slot = &slots[(state >> 32) % SLOTS];
        for (size_t at = 0; at < slot->size; at += 61)
            CHECK(slot->block[at] == (unsigned char)slot->size);
        free(slot->block);
        /* Most are past the thread's cache, and so take the arena's lock. */
        slot->size = 1 + (state >> 40) % 6000;
        CHECK((slot->block = malloc(slot->size)));
        memset(slot->block, (unsigned char)slot->size, slot->size);
    }
    return NULL;
}

static void heaps(void) {
    pthread_t ids[THREADS];
    for (uintptr_t n = 1; n < THREADS; n++)
        CHECK(pthread_create(&ids[n], NULL, heap, (void *)n) == 0);
    heap(NULL);
    for (int n = 1; n < THREADS; n++)
        CHECK(pthread_join(ids[n], NULL) == 0);
}

/* What a program does between its calls of the loader. */
OWN void think(void) {
    for (volatile int n = 0; n < 2000; n++) {}
}

static void loads(void) {
    void *library = dlopen("libm.so.6", RTLD_LAZY);
    CHECK(library);
    double (*root)(double) = dlsym(library, "cbrt");
    CHECK(root && root(8) == 2 && dlclose(library) == 0 && !dlopen("libnone.so", RTLD_NOW));
    think();
    const char *error = dlerror();
    CHECK(error && strstr(error, "libnone.so"));
}

static void forks(void) {
    int status;
    pid_t child = fork();
    if (child == 0)
        free(sink = strdup("child")), exit(7);
    CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 7 << 8);
}

/* Vector registers, the red zone, the direction of rounding and errno, across a loop with no call. */
OWN void registers(void) {
    static uint64_t given[16][4], found[16][4];
    unsigned rounding = __builtin_ia32_stmxcsr() | 0x6000;
    uint64_t below, turns = 3000000;
    for (size_t n = 0; n < sizeof given / 8; n++)
        given[n / 4][n % 4] = 0x9e3779b97f4a7c15u * (n + 1);
    __builtin_ia32_ldmxcsr(rounding);
    errno = EDOM;
    __asm__ volatile(".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n vmovdqu 32*\\n(%2), %%ymm\\n\n .endr\n"
                     "mov %2, -120(%%rsp)\n 1: dec %1\n jnz 1b\n mov -120(%%rsp), %0\n"
                     ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n vmovdqu %%ymm\\n, 32*\\n(%3)\n .endr"
                     : "=&r"(below), "+r"(turns) : "r"(given), "r"(found) : "memory", "cc");
    CHECK(*(volatile int *)&errno == EDOM && __builtin_ia32_stmxcsr() == rounding);
    CHECK(below == (uintptr_t)given && memcmp(given, found, sizeof given) == 0);
}

static struct timespec after(clockid_t clock, long milliseconds) {
    struct timespec time;
    clock_gettime(clock, &time);
    time.tv_nsec += milliseconds * 1000000;
    return (struct timespec){time.tv_sec + time.tv_nsec / 1000000000, time.tv_nsec % 1000000000};
}

/* Each runs into its timeout, no sooner. Signals are blocked, so none may fail with EINTR. */
static void waits(const char *call) {
    static int epoll, pair[2];
    struct timespec pause = {0, WAIT_MS * 1000000}, due = after(CLOCK_REALTIME, WAIT_MS);
    struct timeval limit = {0, WAIT_MS * 1000};
    struct epoll_event event;
    sigset_t unused, all, own;
    sem_t never;
    int word = 0;
    if (!epoll) {
        CHECK((epoll = epoll_create1(0)) > 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
        CHECK(setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) == 0);
    }
    sigemptyset(&unused), sigaddset(&unused, SIGUSR2), sem_init(&never, 0, 0);
    sigfillset(&all), sigprocmask(SIG_BLOCK, &all, &own);
#define WAIT(name, check) if (strcmp(call, name) == 0) CHECK(check); else
    WAIT("epoll", epoll_wait(epoll, &event, 1, WAIT_MS) == 0)
    WAIT("sleep", nanosleep(&pause, NULL) == 0)
    WAIT("poll", poll(NULL, 0, WAIT_MS) == 0)
    WAIT("select", select(0, NULL, NULL, NULL, &limit) == 0)
    WAIT("socket", read(pair[0], &word, 1) == -1 && errno == EAGAIN)
    WAIT("signal", sigtimedwait(&unused, NULL, &pause) == -1 && errno == EAGAIN)
    WAIT("semaphore", sem_timedwait(&never, &due) == -1 && errno == ETIMEDOUT)
    WAIT("futex", syscall(SYS_futex, &word, FUTEX_WAIT, 0, &pause) == -1 && errno == ETIMEDOUT)
    CHECK(!"there is such a mode");
    struct timespec now = after(CLOCK_REALTIME, 5);
    CHECK(now.tv_sec > due.tv_sec || (now.tv_sec == due.tv_sec && now.tv_nsec >= due.tv_nsec));
    sigprocmask(SIG_SETMASK, &own, NULL);
}

/* libc has every other thread run a signal handler for this. */
static void *set_user(void *) {
    for (; !is_over; usleep(50))
        CHECK(setuid(getuid()) == 0);
    return NULL;
}

static void users(void) {
    pthread_t id;
    CHECK(pthread_create(&id, NULL, set_user, NULL) == 0 && pthread_join(id, NULL) == 0);
}

OWN void lose(void) { sink = malloc(40000); /* lose */ }

/* It leaks a megabyte a second, and in its first seconds gives back the 300 that it began with. */
static void leaks(void) {
    static void *old[4000];
    static size_t held = LENGTH(old) + 1;
    if (held > LENGTH(old))
        for (held = 0; held < LENGTH(old); held++)
            old[held] = malloc(80000);
    for (int n = 0; n < 40 && held > 0; n++)
        free(old[--held]);
    lose();
    poll(NULL, 0, 40);
}

/* It never leaves a callback of libc's. */
static int stays(const void *a, const void *b) {
    while (!is_over)
        poll(NULL, 0, 5);
    return a != b;
}

int main(int argc, char **argv) {
    const char *mode = argv[argc - 1];
    struct sigaction action = {.sa_handler = end, .sa_flags = SA_RESTART};
    sigset_t mask;
    char pair[2] = {0};
    sigemptyset(&mask), sigaddset(&mask, SIGUSR1), sigprocmask(SIG_SETMASK, &mask, NULL);
    CHECK(sigaction(SIGIO, &action, NULL) == 0 && sigaction(SIGSEGV, &action, NULL) == 0);
    CHECK(fcntl(0, F_SETOWN, getpid()) == 0 && fcntl(0, F_SETFL, O_ASYNC) == 0);
    say("ready");
    while (!is_over) {
#define MODE(name, work) if (strcmp(mode, name) == 0) work; else
        MODE("heap", heaps())
        MODE("dlopen", loads())
        MODE("fork", forks())
        MODE("registers", registers())
        MODE("setuid", users())
        MODE("leak", leaks())
        MODE("callback", qsort(pair, 2, 1, stays))
        waits(mode);
    }
    CHECK(is_over == SIGIO && sigprocmask(SIG_SETMASK, NULL, &mask) == 0);
    for (int signal = 1; signal < 32; signal++)
        CHECK(sigismember(&mask, signal) == (signal == SIGUSR1));
    CHECK(sigaction(SIGSEGV, NULL, &action) == 0 && action.sa_handler == end);
    say("right");
}
