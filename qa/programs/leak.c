/* leak COUNT [wait|kill]: leaks COUNT blocks of 24 bytes and says so. Then it
 * ends, or waits for a line, or is killed. */
#include <signal.h>

#include "check.h"

int main(int argc, char **argv) {
    CHECK(argc > 1);
    leak(atol(argv[1]), 24);
    const char *then = argc > 2 ? argv[2] : "";
    if (!strcmp(then, "wait"))
        checkpoint("leaked");
    else
        say("leaked");
    if (!strcmp(then, "kill"))
        raise(SIGKILL);
}
