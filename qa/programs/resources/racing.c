/* Threads and a signal handler race for the same descriptor numbers and addresses. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>

#include "../steps.h"

enum { THREADS = 4, ROUNDS = 5000, PAGE = 4096 };

static pthread_barrier_t barrier;
static _Atomic long rounds;

static void one_round(int unused) {
    int saved = errno;
    CHECK(close(open("/dev/null", O_RDONLY)) == 0);
    errno = saved;
    rounds++;
}

static void *work(void *unused) {
    pthread_barrier_wait(&barrier);
    for (int i = 0; i < ROUNDS; i++) {
        one_round(0);
        CHECK(munmap(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), PAGE) == 0);
    }
    return unused;
}

int main(void) {
    pthread_t threads[THREADS];
    pthread_barrier_init(&barrier, NULL, THREADS + 1);
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, work, NULL) == 0);
    begin();

    /* The signals go to the workers alone, so that they end with them. */
    sigset_t alarm;
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    pthread_sigmask(SIG_BLOCK, &alarm, NULL);
    signal(SIGALRM, one_round);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    pthread_barrier_wait(&barrier);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);

    long maps = THREADS * ROUNDS, opens = rounds;
    step("race",
         "file.fd.alloc.count=%ld file.fd.free.count=%ld mapping.anon.alloc.count=%ld "
         "mapping.anon.free.count=%ld mapping.anon.alloc.bytes=%ld mapping.anon.free.bytes=%ld",
         opens, opens, maps, maps, maps * PAGE, maps * PAGE);
    end();
}
