/* Fragments its heap on purpose. With glibc each block takes 1 KiB with its header.
 *
 * Of 4096 blocks, the first half keeps one in four: one on each page. The second half goes,
 * and a small block above it keeps the heap from shrinking. The argument says how to end. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BLOCKS = 4096, SIZE = 1016, PAGE = 4096 };
static char *blocks[BLOCKS];
static void *volatile last, *volatile late;

__attribute__((noinline)) static void pin_the_top(void) { last = malloc(40); }

/* A page map that is taken too early still has this block. */
__attribute__((destructor)) static void clean_up(void) { free(late); }

/* 5 pages with data, 3 written with zeroes, 2 only read, 6 untouched. Where the kernel has guard
 * pages, as glibc 2.42 uses for stacks, the last two are such. */
static void lay_out_pages(void) {
    volatile char *pages = (char *)0x200000000000;
    if (mmap((void *)pages, 16 * PAGE, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) != pages)
        exit(1);
    for (int page = 0; page < 8; page++) pages[page * PAGE] = page < 5;
    for (int page = 8; page < 10; page++) (void)pages[page * PAGE];
    enum { GUARD_INSTALL = 102 };
    madvise((void *)(pages + 14 * PAGE), 2 * PAGE, GUARD_INSTALL);
}

int main(int argc, char **argv) {
    const char *ending = argc > 1 ? argv[1] : "exit";
    char byte;
    if (!strcmp(ending, "wait")) (void)!(write(1, "ready\n", 6) + read(0, &byte, 1));
    /* The first block starts a page. */
    char *probe = malloc(24);
    char *padding = malloc(2 * PAGE - ((size_t)probe + 32) % PAGE + 8);
    if (!strcmp(ending, "exit")) late = probe, probe = NULL;
    for (int at = 0; at < BLOCKS; at++) blocks[at] = memset(malloc(SIZE), 1, SIZE);
    pin_the_top();
    for (int at = 0; at < BLOCKS; at++)
        if (at >= BLOCKS / 2 || at % 4) free(blocks[at]);
    free(probe);
    free(padding);
    lay_out_pages();

    if (!strcmp(ending, "wait")) (void)!(write(1, "done\n", 5) + read(0, &byte, 1));
    if (!strcmp(ending, "vfork") && !vfork()) _exit(0);
    if (!strcmp(ending, "fork") && fork()) wait(NULL);
    if (!strcmp(ending, "private")) prctl(PR_SET_DUMPABLE, 0);
    if (!strcmp(ending, "_exit")) _exit(7);
    if (!strcmp(ending, "_Exit")) _Exit(7);
    return argc > 1 ? 7 : 0;
}
