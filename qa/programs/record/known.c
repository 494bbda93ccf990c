/* Known answers for a trace. The argument names one; each block has a size of its own. */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "../check.h"

#define INLINE __attribute__((always_inline)) static inline
#define FRAME __attribute__((noipa)) static

void *volatile kept;

INLINE void inner(void) {
    kept = malloc(101); /* first */
    kept = calloc(2, 51); /* second */
}

INLINE void outer(void) {
    inner(); /* in outer */
}

FRAME void let_go(void) {
    free(kept);
    kept = NULL;
}

FRAME void lines(void) {
    outer(); /* in lines */
    kept = malloc(103); /* third */
    let_go();
    kept = NULL;
}

FRAME void descend(int frames) {
    if (frames > 1)
        descend(frames - 1);
    else
        kept = malloc(104);
    __asm__ volatile("");
}

static void *on_thread(void *size) {
    leak(3, (size_t)size);
    say("%d", gettid());
    return NULL;
}

static void threads(void) {
    /* One after the other, so that the second takes over the first one's ring. */
    for (size_t size = 105; size <= 106; size++) {
        pthread_t thread;
        CHECK(!pthread_create(&thread, NULL, on_thread, (void *)size) && !pthread_join(thread, NULL));
    }
}

static void arguments(void) {
    CHECK(open("odd\xff\nname", O_CREAT | O_RDWR, 0600) >= 0);
    struct sockaddr_un address = {AF_UNIX, "peer.sock"};
    int server = socket(AF_UNIX, SOCK_STREAM, 0), client = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(!bind(server, (void *)&address, sizeof address) && !listen(server, 1));
    CHECK(!connect(client, (void *)&address, sizeof address) && !close(server));
}

static void mapped(void) {
    int file = open("odd\xff\nname", O_CREAT | O_RDWR, 0600);
    CHECK(ftruncate(file, 4096) == 0);
    char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
    CHECK(page != MAP_FAILED);
    /* Only a scan that reads this mapping finds the block. */
    *(void **)page = malloc(107);
}

/* Of ten pages, takes one from the front, two from the back and three from the middle. */
static void trims(void) {
    enum { PAGE = 4096 };
    char *range = mmap(NULL, 10 * PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(!munmap(range, PAGE) && !munmap(range + 8 * PAGE, 2 * PAGE));
    CHECK(!munmap(range + 3 * PAGE, 3 * PAGE));
}

/* Loads each library, lets it allocate, and unloads it, standing still after each step. */
static void libraries(char **names) {
    for (size_t size = 110; *names; names++) {
        void *library = dlopen(*names, RTLD_NOW);
        CHECK(library);
        ((void (*)(size_t))dlsym(library, "enter"))(size++);
        checkpoint("loaded");
        CHECK(dlclose(library) == 0);
        checkpoint("unloaded");
    }
}

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "lines"))
        lines();
    else if (!strcmp(argv[1], "deep"))
        descend(atoi(argv[2]));
    else if (!strcmp(argv[1], "threads"))
        threads();
    else if (!strcmp(argv[1], "arguments"))
        arguments();
    else if (!strcmp(argv[1], "mapped"))
        mapped();
    else if (!strcmp(argv[1], "trims"))
        trims();
    else
        libraries(argv + 2);
    return 0;
}
