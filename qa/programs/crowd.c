/* crowd COUNT: becomes that many idle processes, each with a heap, until its input ends. */
#include "check.h"

int main(int count, char **words) {
    CHECK(count == 2);
    int started[2];
    char byte = 0;
    CHECK(pipe(started) == 0);
    for (long left = atol(words[1]); left > 1; left--) {
        pid_t child = fork();
        CHECK(child >= 0);
        if (child == 0) {
            leak(left % 10, 100);
            CHECK(write(started[1], &byte, 1) == 1);
            _exit(read(0, &byte, 1) != 0);
        }
        CHECK(read(started[0], &byte, 1) == 1);
    }
    checkpoint("ready");
    while (wait(NULL) > 0) {
    }
}
