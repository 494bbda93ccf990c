/* Takes SIGTERM with sigwait. A thread that did not block it would die of it. */
#include <signal.h>

#include "../check.h"

int main(void) {
    sigset_t term;
    sigemptyset(&term);
    sigaddset(&term, SIGTERM);
    CHECK(sigprocmask(SIG_BLOCK, &term, NULL) == 0);
    leak(1, 24);
    say("waiting");
    int number;
    CHECK(sigwait(&term, &number) == 0);
    say("got %d", number);
}
