/* With -DSHIM, a library that gives this glibc the ways of newer ones. Without it, a program that
 * meets them: newer_libc CASE. */
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "tally.h"

#ifdef SHIM

/* From 2.43. */
int openat2(int directory, const char *path, const struct open_how *how, size_t size) {
    long result;
    register size_t fourth __asm__("r10") = size;
    __asm__ volatile("syscall" : "=a"(result) : "a"(SYS_openat2), "D"(directory), "S"(path), "d"(how), "r"(fourth) : "rcx", "r11", "memory");
    return result;
}

/* In 2.43 the size of a mapped chunk no longer follows from its header as it did. */
size_t malloc_usable_size(void *block) {
    size_t header = ((size_t *)block)[-1];
    return (header & ~(size_t)7) - 8;
}

#else

int openat2(int, const char *, const struct open_how *, size_t) __attribute__((weak));
int pidfd_spawn(int *, const char *, const void *, const void *, char *const[], char *const[]) __attribute__((weak));
int pidfd_spawnp(int *, const char *, const void *, const void *, char *const[], char *const[]) __attribute__((weak));

static void spawn(char *self) {
    char *arguments[] = {self, "child", NULL}, *empty[] = {NULL};
    int pidfd;
    for (int by_path = 0; by_path < 2; by_path++) {
        CHECK((by_path ? pidfd_spawnp : pidfd_spawn)(&pidfd, self, NULL, NULL, arguments, empty) == 0);
        CHECK(waitid(P_PIDFD, pidfd, &(siginfo_t){0}, WEXITED) == 0);
    }
}

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "child"))
        leak(3, 24);
    if (!strcmp(argv[1], "weak"))
        say("%d %d", !!openat2, !!pidfd_spawn);
    if (!strcmp(argv[1], "spawn"))
        spawn(argv[0]);
    if (!strcmp(argv[1], "steps")) {
        begin_heap();
        for (int i = 0; i < 20; i++)
            PAIR(malloc(100), free(block));
        PAIR(malloc(1 << 20), free(block));
        PAIR(calloc(1, 50 << 20), free(block));
        CHECK(openat2(AT_FDCWD, "/", &(struct open_how){0}, sizeof(struct open_how)) > 0);
        step("openat2", "file.fd.alloc.count=1");
        end();
    }
}

#endif
