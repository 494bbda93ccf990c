/* Ways of making events that are hard to keep whole and in order. The argument names one. */
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/time.h>

#include "../check.h"

static void on_threads(int count, void *(*work)(void *)) {
    static pthread_t threads[2000];
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 64 << 10);
    for (long i = 0; i < count; i++)
        CHECK(!pthread_create(&threads[i], &attributes, work, (void *)i));
    for (int i = 0; i < count; i++)
        CHECK(!pthread_join(threads[i], NULL));
}

static void pairs(long count) {
    while (count-- > 0)
        free(malloc(40));
}

/* Each block goes through a shared place, and is freed or resized by whoever finds it. */
static void *pass(void *seed) {
    static void *_Atomic places[4];
    for (unsigned i = 0, bits = (long)seed; i < 200000; i++) {
        bits = bits * 1664525 + 1013904223;
        void *block = atomic_exchange(&places[bits >> 30], malloc(24));
        free(bits & 1 << 20 ? realloc(block, 24 + (bits >> 8) % 200) : block);
    }
    return NULL;
}

static void on_alarm(int number) {
    int saved = errno;
    close(open("/dev/null", O_RDONLY));
    errno = saved;
}

static void alarms(void) {
    struct sigaction action = {.sa_handler = on_alarm};
    CHECK(!sigaction(SIGALRM, &action, NULL));
    CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL));
    for (int i = 0; i < 1000000; i++)
        free(realloc(malloc(40), 80));
    CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL));
}

/* Allocates in every round of a thread's destructors, so also after the agent's. */
static pthread_key_t key;

static void destroy(void *block) {
    pairs(10);
    pthread_setspecific(key, realloc(block, 50));
}

static void *end(void *unused) {
    pthread_setspecific(key, malloc(20));
    return NULL;
}

static pthread_barrier_t barrier;

static void *crowd(void *unused) {
    pairs(20);
    pthread_barrier_wait(&barrier);
    leak(1, 77);
    return NULL;
}

static void *until_input_ends(void *unused) {
    while (poll(&(struct pollfd){0, POLLIN}, 1, 1) == 0)
        pairs(500);
    return NULL;
}

static void on_user_signal(int number) { _exit(9); }

/* Runs until its input ends, and then checks that its signals are as it left them. */
static void steady(void) {
    sigset_t mask;
    sigemptyset(&mask);
    CHECK(!sigprocmask(SIG_SETMASK, &mask, NULL));
    signal(SIGUSR1, on_user_signal);
    signal(SIGUSR2, on_user_signal);
    say("ready");
    on_threads(2, until_input_ends);
    CHECK(signal(SIGUSR1, SIG_DFL) == on_user_signal && signal(SIGUSR2, SIG_DFL) == on_user_signal);
    CHECK(!sigprocmask(SIG_SETMASK, NULL, &mask) && sigisemptyset(&mask));
}

int main(int argc, char **argv) {
    const char *way = argv[1];
    if (!strcmp(way, "pass")) {
        on_threads(4, pass);
    } else if (!strcmp(way, "alarms")) {
        alarms();
    } else if (!strcmp(way, "ending")) {
        CHECK(!pthread_key_create(&key, destroy));
        for (int round = 0; round < 30; round++)
            on_threads(8, end);
    } else if (!strcmp(way, "crowd")) {
        pthread_barrier_init(&barrier, NULL, 2000);
        on_threads(2000, crowd);
    } else if (!strcmp(way, "steady")) {
        steady();
    } else if (!strcmp(way, "paused")) {
        leak(7, 77);
        checkpoint("ready");
        pairs(3000000);
        checkpoint("done");
    } else if (!strcmp(way, "jailed")) {
        CHECK(!chroot(".") && !setgid(65534) && !setuid(65534));
        checkpoint("ready");
        leak(7, 77);
        checkpoint("done");
    } else {
        pairs(100000);
        leak(7, 77);
        if (!strcmp(way, "kill"))
            raise(SIGKILL);
        if (!strcmp(way, "abort"))
            abort();
        _exit(3);
    }
}
