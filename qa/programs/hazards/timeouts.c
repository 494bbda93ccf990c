/* Leaves dup2 by siglongjmp, as an alarm's time-out does, 200 times. Then holds descriptor 99. */
#include <setjmp.h>
#include <signal.h>

#include "../check.h"

static sigjmp_buf start;
static volatile int jumps;

static void jump(int signal) { siglongjmp(start, signal); }

int main(void) {
    signal(SIGALRM, jump);
    sigsetjmp(start, 1);
    if (jumps++ < 200)
        for (ualarm(200, 0);;)
            dup2(1, 99);
    CHECK(dup2(1, 99) == 99);
}
