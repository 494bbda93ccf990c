/* Allocates far down its stack. Then it makes a page up there the guard of a fiber, which allocates at
 * the same place with the same stack pointer. */
#include <stdint.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "../check.h"

enum { PAGE = 4096, SPAN = 2 * PAGE };
static uintptr_t last_frame;

__attribute__((noipa)) static void allocate(void) {
    void *volatile block = malloc(32);
    free(block);
    last_frame = (uintptr_t)__builtin_frame_address(0);
}

__attribute__((noipa)) static void descend(int depth) {
    volatile char room[900];
    room[0] = 0;
    if (depth > 0)
        descend(depth - 1);
    for (int i = 0; depth == 0 && i < 4000; i++)
        allocate();
    CHECK(room[0] == 0);
}

static void fiber(void) { allocate(), allocate(); }

/* Tells whether any fiber allocated with the frame that the descent did. */
__attribute__((noipa)) static int run_fibers(uintptr_t wanted) {
    static ucontext_t back, inside;
    char stacks[200 << 10], *guard = (char *)((wanted + SPAN) / PAGE * PAGE);
    int has_met = 0;
    CHECK(guard > stacks + 8 * PAGE && guard + PAGE < stacks + sizeof stacks);
    CHECK(mprotect(guard, PAGE, PROT_NONE) == 0);
    for (char *top = guard; top > guard - SPAN; top -= 16) {
        CHECK(getcontext(&inside) == 0);
        inside.uc_stack = (stack_t){.ss_sp = stacks, .ss_size = top - stacks};
        inside.uc_link = &back;
        makecontext(&inside, fiber, 0);
        CHECK(swapcontext(&back, &inside) == 0);
        has_met |= last_frame == wanted;
    }
    CHECK(mprotect(guard, PAGE, PROT_READ | PROT_WRITE) == 0);
    return has_met;
}

int main(void) {
    descend(50);
    CHECK(run_fibers(last_frame));
}
