/* Makes each kind of mapping call from several threads, the same ones in every run,
 * then prints its pid and waits. */
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/shm.h>

#include "../check.h"

enum { PAGE = 4096, THREADS = 4, RW = PROT_READ | PROT_WRITE, ANON = MAP_PRIVATE | MAP_ANONYMOUS };

static pthread_barrier_t all_started;

/* The threads take each other's freed addresses all the time. */
static void *churn(void *number) {
    size_t size = ((size_t)number + 3) * PAGE;
    pthread_barrier_wait(&all_started);
    for (int round = 0; round < 200; round++) {
        char *block = mmap(NULL, size, RW, ANON, -1, 0);
        CHECK((block = mremap(block, size, 2 * size, MREMAP_MAYMOVE)) != MAP_FAILED);
        CHECK(mprotect(block + PAGE, PAGE, PROT_READ) == 0);
        CHECK(munmap(block, round % 50 ? 2 * size : size) == 0);
    }
    return NULL;
}

int main(void) {
    /* 100 pages reserved, 10 of them mapped again and 7 of those touched, and 20 given back. */
    int fd = open("pages", O_RDWR | O_CREAT | O_TRUNC, 0600);
    CHECK(ftruncate(fd, 100 * PAGE) == 0);
    char *file = mmap(NULL, 100 * PAGE, PROT_NONE, MAP_PRIVATE, fd, 0);
    CHECK(mmap(file + PAGE, 10 * PAGE, RW, MAP_PRIVATE | MAP_FIXED, fd, PAGE) != MAP_FAILED);
    memset(file + PAGE, 1, 7 * PAGE);
    CHECK(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, 99, 0) == MAP_FAILED);
    CHECK(munmap(file + 1, PAGE) == -1);

    int id = shmget(IPC_PRIVATE, 3 * PAGE, 0600);
    void *first = shmat(id, NULL, 0), *second = shmat(id, NULL, SHM_RDONLY);
    CHECK(shmctl(id, IPC_RMID, NULL) == 0 && second != (void *)-1 && shmdt(first) == 0);
    CHECK(sbrk(5 * PAGE) != (void *)-1 && sbrk(-2 * PAGE) != (void *)-1);

    pthread_t threads[THREADS];
    pthread_barrier_init(&all_started, NULL, THREADS);
    for (size_t i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, churn, (void *)i) == 0);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    CHECK(munmap(file + 50 * PAGE, 20 * PAGE) == 0);
    say("%d", getpid());
    checkpoint("waiting");
}
