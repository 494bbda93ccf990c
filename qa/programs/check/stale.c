/* stale CASE END: loses 8 blocks, and leaves pointers to them where the program cannot use them. */
#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "../check.h"

#define APART __attribute__((noipa))
enum { COUNT = 8 };

struct record {
    long id, flags, size;
    char *name;
};

void *volatile kept[COUNT];
static sem_t done;

APART static void drop(void) {
    void *volatile copies[8];
    void *block = malloc(300);
    for (size_t i = 0; i < LENGTH(copies); i++)
        copies[i] = block;
}

/* Frees records but not their name. There are so many that what is kept gets the memory of one,
 * however long freed blocks are held back. */
APART static void reuse(int i, size_t size, int grows) {
    char *name = strdup("a name that is longer than its record");
    for (int j = 0; j < (size < 1000 ? 20000 : 200); j++) {
        struct record *volatile record = grows ? realloc(malloc(1), size) : malloc(size);
        record->name = record[size / sizeof *record - 1].name = name;
        free(record);
    }
    kept[i] = grows ? realloc(malloc(1), size) : malloc(size);
}

/* Keeps a pointer to a freed block, and loses the next of that size. */
APART static void dangle(int i) {
    free(kept[i] = malloc(300));
    drop();
}

/* Keeps a number of 32 bits, which is a lost block's address if the heap lies low. */
APART static void keep_number(int i) { kept[i] = (void *)((size_t)malloc(300) & 0xffffffff); }

static pid_t last_idle;

static void *idle(void *unused) {
    last_idle = gettid();
    drop();
    sem_post(&done);
    for (;;)
        poll(NULL, 0, -1);
}

#ifdef INLINE_EXIT
/* Such an exit stops a thread where it is, and one that runs has its dead frames as roots. */
static void wait_until_idle(void) {
    char path[64], text[256] = "";
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", last_idle);
    while (last_idle && !strstr(text, ") S ")) {
        int file = open(path, O_RDONLY);
        CHECK(read(file, text, sizeof text - 1) > 0 && close(file) == 0);
    }
}
#else
static void wait_until_idle(void) {}
#endif

static void *give(void *unused) { return malloc(300); }

static void *rest(void *unused) {
    volatile char unwritten[2048];
    sem_post(&done);
    for (unwritten[0] = 0;; pause())
        CHECK(!unwritten[0]);
}

static void *drop_deep(void *unused) {
    volatile char room[1024];
    room[0] = 0;
    drop();
    return room[0] ? unused : NULL;
}

static pthread_t start(void *(*body)(void *)) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, body, NULL) == 0);
    return thread;
}

static void leave(int signal) { _exit(0); }

static void *outlive(void *first) {
    pthread_join(*(pthread_t *)first, NULL);
    exit(0);
}

int main(int argc, char **argv) {
#define IS(name) !strcmp(argv[1], name)
    sem_init(&done, 0, 0);
    /* It seems to end with other blocks than it does. */
    if (IS("no-daemon")) {
        for (int i = 0; i < COUNT; i++)
            kept[i] = malloc(300);
        CHECK(setrlimit(RLIMIT_NPROC, &(struct rlimit){0, 0}) == 0 && daemon(1, 1) == -1);
        memset((void *)kept, 0, sizeof kept);
    }
    for (int i = 0; i < COUNT; i++) {
        if (IS("frames"))
            drop();
        if (IS("reuse") || IS("grow"))
            reuse(i, 32, IS("grow"));
        if (IS("reuse-large"))
            reuse(i, i % 2 ? 64 << 10 : 6 << 20, 0);
        if (IS("numbers"))
            keep_number(i);
        if (IS("dangling"))
            dangle(i);
        /* The next thread gets the stack and the control block of the one that was joined. */
        if (IS("result") || IS("old-stack"))
            pthread_join(start(IS("result") ? give : drop_deep), NULL);
        if (IS("idle") || IS("result") || IS("old-stack"))
            start(IS("idle") ? idle : rest), sem_wait(&done), wait_until_idle();
    }
    /* The signal of a child's end is ignored, and must not end a wait. */
    if (IS("child")) {
        if (!fork())
            usleep(20000), _exit(0);
        CHECK(epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, 100) == 0 && wait(NULL) > 0);
    }
#define ENDS(name) if (!strcmp(argv[2], name))
    ENDS("exit") exit(0);
    ENDS("_exit") _exit(0);
    ENDS("quick_exit") quick_exit(0);
    ENDS("syscall") syscall(SYS_exit_group, 0);
    ENDS("daemon") CHECK(daemon(1, 1) == 0);
    ENDS("signal") signal(SIGALRM, leave), ualarm(1000, 0), sleep(100);
    ENDS("thread") {
        static pthread_t first, last;
        first = pthread_self();
        pthread_create(&last, NULL, outlive, &first);
        pthread_exit(NULL);
    }
#ifdef INLINE_EXIT
    ENDS("fork") if (fork()) wait(NULL);
    __asm__ volatile("syscall" : : "a"(SYS_exit_group), "D"(0) : "memory");
#endif
    return 0;
}
