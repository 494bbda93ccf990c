/* Twenty times: takes a block, then vforks a child that takes another from the
 * same heap, fails one exec and makes a second. */
#include "../check.h"

int main(void) {
    for (volatile int round = 0; round < 20; round++) {
        leak(1, 24);
        pid_t child = vfork();
        if (child == 0) {
            leak(1, 24);
            execl("/absent", "absent", NULL);
            execl("/bin/true", "true", NULL);
            _exit(1);
        }
        reap(child);
    }
}
