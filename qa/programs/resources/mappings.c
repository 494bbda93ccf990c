/* Makes, cuts, moves and replaces mappings of each origin, in steps. */
#include <fcntl.h>
#include <sys/mman.h>

#include "changes.h"

/* Sizes are in pages, which the test reads as bytes. */
#define PAGES_0 "0"
#define PAGES_1 "4096"
#define PAGES_2 "8192"
#define PAGES_3 "12288"
#define PAGES_4 "16384"
#define PAGES_8 "32768"
#define GAINS(origin, count, pages) \
    " mapping." #origin ".alloc.count=" #count " mapping." #origin ".alloc.bytes=" PAGES_##pages
#define LOSES(origin, count, pages) \
    " mapping." #origin ".free.count=" #count " mapping." #origin ".free.bytes=" PAGES_##pages

enum { PAGE = 4096 };

static char *map(char *fixed, size_t length, int fd) {
    int flags = (fixed ? MAP_FIXED : 0) | (fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED);
    char *start = mmap(fixed, length, PROT_READ, flags, fd, 0);
    return start == MAP_FAILED ? NULL : start;
}

static void cutting(void) {
    char *start;
    STEP(start = map(NULL, PAGE + 1, -1), GAINS(anon, 1, 2));
    STEP(munmap(start, PAGE + 1) == 0, LOSES(anon, 1, 2));
    STEP(munmap(start, PAGE) == 0, "");

    STEP(start = map(NULL, 8 * PAGE, -1), GAINS(anon, 1, 8));
    STEP(munmap(start, PAGE) == 0, LOSES(anon, 0, 1));
    STEP(munmap(start + 7 * PAGE, 1) == 0, LOSES(anon, 0, 1));
    STEP(munmap(start + 3 * PAGE, 2 * PAGE) == 0, LOSES(anon, 0, 2) GAINS(anon, 1, 0));
    STEP(munmap(start, 8 * PAGE) == 0, LOSES(anon, 2, 4));
}

static void replacing(int file) {
    char *start;
    STEP(start = map(NULL, 8 * PAGE, -1), GAINS(anon, 1, 8));
    STEP(map(start, 8 * PAGE, -1), LOSES(anon, 1, 8) GAINS(anon, 1, 8));
    STEP(map(start + 2 * PAGE, 4 * PAGE, file), LOSES(anon, 0, 4) GAINS(anon, 1, 0) GAINS(file, 1, 4));
    STEP(munmap(start + PAGE, 2 * PAGE) == 0, LOSES(anon, 0, 1) LOSES(file, 0, 1));
    STEP(munmap(start, 8 * PAGE) == 0, LOSES(anon, 2, 3) LOSES(file, 1, 3));
}

static void moving(int file) {
    char *start, *target;
    STEP((start = mmap64(NULL, 2 * PAGE, PROT_READ, MAP_PRIVATE, file, 0)) != MAP_FAILED, GAINS(file, 1, 2));
    STEP((start = mremap(start, 2 * PAGE, 8 * PAGE, MREMAP_MAYMOVE)) != MAP_FAILED,
         LOSES(file, 1, 2) GAINS(file, 1, 8));
    STEP(mremap(start, 8 * PAGE, 3 * PAGE, 0) == start, LOSES(file, 1, 8) GAINS(file, 1, 3));
    STEP(target = map(NULL, 3 * PAGE, -1), GAINS(anon, 1, 3));
    STEP(mremap(start, 3 * PAGE, 3 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, target) == target,
         LOSES(anon, 1, 3) LOSES(file, 1, 3) GAINS(file, 1, 3));
    STEP(munmap(target, 3 * PAGE) == 0, LOSES(file, 1, 3));
}

static void shared(int file) {
    char name[32], *start;
    int fd, again;
    snprintf(name, sizeof name, "/qa-mappings-%d", getpid());
    STEP((fd = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600)) >= 0,
         FDS(1, 0) " shmposix.fd.alloc.count=1 shmposix.object.alloc.count=1");
    /* O_CREAT makes nothing when the object exists. */
    STEP((again = shm_open(name, O_RDWR | O_CREAT, 0600)) >= 0, FDS(1, 0) " shmposix.fd.alloc.count=1");
    STEP(shm_unlink(name) == 0, "shmposix.object.free.count=1");
    STEP(close(again) == 0, FDS(0, 1) " shmposix.fd.free.count=1");
    STEP(ftruncate(fd, 4 * PAGE) == 0 && (start = map(NULL, 4 * PAGE, fd)), GAINS(shm, 1, 4));
    /* The number now stands for an ordinary file. */
    STEP(dup2(file, fd) == fd, FDS(1, 1) " shmposix.fd.free.count=1");
    STEP(map(start, PAGE, fd), LOSES(shm, 0, 1) GAINS(file, 1, 1));
    STEP(munmap(start, 4 * PAGE) == 0, LOSES(shm, 1, 3) LOSES(file, 1, 1));
    STEP(shm_open(name, O_RDWR, 0) == -1 && errno == ENOENT,
         "shmposix.fd.fail.count=1 file.fd.fail.count=*");
    STEP(shm_unlink(name) == -1 && errno == ENOENT, "shmposix.object.fail.count=1");
}

static void failing(void) {
    char *start;
    STEP(start = map(NULL, 2 * PAGE, -1), GAINS(anon, 1, 2));
    STEP(!map(NULL, 0, -1) && errno == EINVAL, "mapping.anon.fail.count=1");
    STEP(!map(start, PAGE, 777) && errno == EBADF, "mapping.file.fail.count=1");
    STEP(munmap(start + 1, PAGE) == -1 && errno == EINVAL, "mapping.anon.fail.count=*");
    STEP(mremap(start, PAGE, 8 * PAGE, 0) == MAP_FAILED && errno == ENOMEM, "mapping.anon.fail.count=1");
    STEP(munmap(start, 2 * PAGE) == 0, LOSES(anon, 1, 2));
}

/* The agent needs more memory for these, and must not take it from the holes. */
static void many(void) {
    enum { COUNT = 20000 };
    char *start;
    CHECK(start = map(NULL, 2L * COUNT * PAGE, -1));
    for (long i = 0; i < COUNT; i++)
        CHECK(munmap(start + 2 * i * PAGE, PAGE) == 0);
    step("a mapping cut into many",
         "mapping.anon.alloc.count=%d mapping.anon.alloc.bytes=%ld mapping.anon.free.bytes=%ld", COUNT,
         2L * COUNT * PAGE, 1L * COUNT * PAGE);
    CHECK(munmap(start, 2L * COUNT * PAGE) == 0);
    step("all of them at once", "mapping.anon.free.count=%d mapping.anon.free.bytes=%ld", COUNT,
         1L * COUNT * PAGE);
}

int main(void) {
    int file = open("mapped", O_RDWR | O_CREAT, 0600);
    CHECK(ftruncate(file, 8 * PAGE) == 0);
    begin();
    cutting();
    replacing(file);
    moving(file);
    shared(file);
    failing();
    many();
    end();
}
