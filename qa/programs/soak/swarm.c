/* swarm COUNT SEED: runs that many short children, one after another, which end in every way.
 * It prints their allocations and frees, how many were killed, how many process images
 * certainly began, its own included, and how many more may have. */
#include <fcntl.h>
#include <signal.h>

#include "../check.h"

enum { EXITS, LEAVES, DIES, SHOT };
enum { PAIRS = 3, LEAKS = 2 };

static void live(int fate) {
    /* The parent cannot know how far this one gets, so it leaves the heap alone. */
    if (fate == SHOT) {
        close(open("/dev/null", O_RDONLY));
        exit(0);
    }
    for (int i = 0; i < PAIRS; i++)
        free(malloc(1 << 16));
    leak(LEAKS, 24);
    if (fate == DIES)
        raise(SIGKILL);
    if (fate == LEAVES)
        _exit(0);
    exit(0);
}

int main(int count, char **words) {
    if (count == 2)
        live(words[1][0] - '0');
    CHECK(count == 3);
    srandom(atoi(words[2]));
    long workers = 0, killed = 0, images = 1, doubtful = 0;
    for (long left = atol(words[1]); left > 0; left--) {
        static const int fates[] = {EXITS, EXITS, EXITS, EXITS, EXITS, LEAVES, DIES, SHOT};
        int fate = fates[random() % LENGTH(fates)], execs = random() % 4 == 0, status;
        pid_t child = fork();
        CHECK(child >= 0);
        if (child == 0) {
            if (execs)
                CHECK(execl(words[0], words[0], (char[]){'0' + fate, 0}, NULL) == 0);
            live(fate);
        }
        /* At any moment: as it makes its ledger, in exec, or as it exits. */
        if (fate == SHOT) {
            usleep(random() % (execs ? 1500 : 400));
            CHECK(kill(child, SIGKILL) == 0);
        }
        CHECK(waitpid(child, &status, 0) == child);
        CHECK(status == (fate == DIES ? SIGKILL : 0) || (fate == SHOT && status == SIGKILL));
        workers += fate != SHOT;
        killed += status == SIGKILL;
        *(fate == SHOT && status ? &doubtful : &images) += 1 + execs;
    }
    say("%ld %ld %ld %ld %ld", workers * (PAIRS + LEAKS), workers * PAIRS, killed, images, doubtful);
}
