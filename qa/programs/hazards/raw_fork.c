/* raw_fork _Fork|clone: a child that no fork handler announces leaks 100 blocks.
 * The parent leaks 3 before and 2 after. */
#include <signal.h>
#include <sys/syscall.h>

#include "../check.h"

int main(int argc, char **argv) {
    leak(3, 24);
    pid_t child = !strcmp(argv[1], "_Fork") ? _Fork() : syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    if (child == 0) {
        leak(100, 24);
        exit(0);
    }
    reap(child);
    leak(2, 24);
}
