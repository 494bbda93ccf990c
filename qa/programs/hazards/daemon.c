/* daemon ROOT PROGRAM [ARGUMENT...]: changes root, becomes nobody, and forks a
 * child that execs PROGRAM. The parent leaks 1 block before and 2 after. */
#include <grp.h>

#include "../check.h"

enum { NOBODY = 65534 };

int main(int argc, char **argv) {
    leak(1, 24);
    CHECK(chroot(argv[1]) == 0 && chdir("/") == 0);
    CHECK(setgroups(0, NULL) == 0 && setgid(NOBODY) == 0 && setuid(NOBODY) == 0);
    leak(2, 24);
    pid_t child = fork();
    if (child == 0) {
        leak(4, 24);
        execv(argv[2], argv + 2);
        CHECK(!"exec");
    }
    reap(child);
}
