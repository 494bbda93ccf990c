/* A parent, its forked child and the image that the child execs, each with its
 * own number of 24-byte blocks. */
#include "check.h"

int main(int argc, char **argv) {
    if (argc > 1) {
        leak(7, 24);
        return 0;
    }
    void *blocks[10];
    for (size_t i = 0; i < LENGTH(blocks); i++)
        blocks[i] = malloc(24);
    free(blocks[9]);
    pid_t child = fork();
    if (child == 0) {
        for (int i = 0; i < 3; i++)
            free(blocks[i]);
        leak(5, 24);
        execl(argv[0], argv[0], "again", NULL);
        CHECK(!"exec");
    }
    reap(child);
    leak(1, 24);
}
