/* main calls outer, which reaches lose through code with no unwind table. The argument says which. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>

#include "../check.h"

#define FRAME __attribute__((noipa)) static
#define ASSEMBLY(name, code)                                                                  \
    extern char name##_end[];                                                                 \
    void name(void (*)(void), uintptr_t);                                                     \
    __asm__(".pushsection .text; .type " #name ", @function; " #name ": " code "; " #name "_end: " \
            ".size " #name ", . - " #name "; .popsection")

enum { PAGE = 4096 };
typedef void way(void (*then)(void), uintptr_t value);
void relay(void (*then)(void));
static volatile int sink;

ASSEMBLY(framed, "push %rbp; mov %rsp, %rbp; sub $32, %rsp; call *%rdi; leave; ret");
/* Leaves its caller's frame pointer in the register. */
ASSEMBLY(frameless, "push %rax; call *%rdi; pop %rax; ret");
/* Has a prologue, and calls with the value in its frame pointer. */
ASSEMBLY(spoiled, "push %rbp; mov %rsp, %rbp; xchg %rsi, %rbp; call *%rdi; pop %rbp; ret");
/* Goes to its epilogue by an address that it computes. */
ASSEMBLY(winding, "push %rbp; mov %rsp, %rbp; call *%rdi; lea 1f(%rip), %rax; jmp *%rax; 1: pop %rbp; ret");
/* Calls the value with the callback. */
ASSEMBLY(passing, "push %rbp; mov %rsp, %rbp; call *%rsi; pop %rbp; ret");

FRAME void lose(void) { sink = open("/dev/null", O_RDONLY); }
FRAME void lose_block(void) { sink = malloc(1000) != NULL; }

/* A copy of some code in no object, of which `lead` bytes lie before the end of a page. */
static way *generate(way *start, char *end, size_t lead) {
    char *pages = mmap(NULL, 4 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + PAGE;
    CHECK(mprotect(pages, 2 * PAGE, PROT_READ | PROT_WRITE) == 0);
    char *copy = memcpy(pages + PAGE - lead, start, end - (char *)start);
    CHECK(mprotect(pages, 2 * PAGE, PROT_READ | PROT_EXEC) == 0);
    return (way *)copy;
}
#define GENERATE(name, lead) generate(name, name##_end, lead)

FRAME void outer(way *through, uintptr_t value) {
    through(lose, value);
    sink = 0;
}

FRAME void with_garbage(way *through) {
    uintptr_t *heap = calloc(4, 8), back = (uintptr_t)__builtin_return_address(0);
    uintptr_t hole = (uintptr_t)mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    static unsigned char like_a_call[16] = {0xe8};
    volatile uintptr_t records[][2] = {
        {0, 0}, {0, 1}, {0, hole + 9}, {0, (uintptr_t)(heap + 3)}, {0, (uintptr_t)framed + 4},
        {0, (uintptr_t)(like_a_call + 5)}, {0, (uintptr_t)&hole}, {0, -1},
    };
    /* A word of zeroes follows, since a byte of this address can look like a call. */
    heap[1] = back;
    uintptr_t here = (uintptr_t)records;
    uintptr_t values[] = {0, 8, hole, here + 1, here - (1 << 20), (uintptr_t)heap, 1ul << 47, -16ul};
    for (volatile size_t i = 0; i < 16; i++)
        outer(through, i < 8 ? values[i] : (uintptr_t)records[i - 8]);
}

FRAME void left(way *through) { through(lose_block, 0), sink = 1; }
FRAME void right(way *through) { through(lose_block, 0), sink = 2; }

FRAME void on_signal(int number) { lose(), sink = 0; }
FRAME void interrupted(void (*then)(void), uintptr_t value) { raise(SIGUSR1), sink = 0; }

FRAME void *on_thread(void *through) { return outer(through, 0), NULL; }

int main(int argc, char **argv) {
    const struct {
        const char *name;
        way *through;
    } ways[] = {
        {"compiled", (way *)relay},
        {"assembly", framed},
        {"frameless", frameless},
        {"spoiled", spoiled},
        {"generated", GENERATE(framed, PAGE)},
        {"generated-across-pages", GENERATE(framed, 6)},
        {"generated-winding", GENERATE(winding, 4)},
        {"generated-twice", GENERATE(passing, PAGE)},
        {"generated-frameless", GENERATE(frameless, PAGE)},
        {"generated-spoiled", GENERATE(spoiled, PAGE)},
        {"signal", interrupted},
    };
    way *through = NULL;
    for (size_t i = 0; i < LENGTH(ways); i++)
        through = strcmp(argv[1], ways[i].name) ? through : ways[i].through;
    signal(SIGUSR1, on_signal);
    const char *how = argc > 2 ? argv[2] : "";
    pthread_t thread;
    if (!strcmp(how, "garbage"))
        with_garbage(through);
    else if (!strcmp(how, "thread"))
        CHECK(!pthread_create(&thread, NULL, on_thread, through) && !pthread_join(thread, NULL));
    else if (!strcmp(how, "turns"))
        for (volatile int turn = 0; turn < 9000; turn++)
            (turn % 3 ? left : right)(through);
    else
        outer(through, (uintptr_t)GENERATE(framed, 6));
    return sink = 0;
}
