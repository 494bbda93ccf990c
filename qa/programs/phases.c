/* Takes 100 blocks and 7 descriptors, forks a child that drops some, and then drops them all.
 * It waits for a line of input between the steps. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void *blocks[100];
static int files[7];

static void step(const char *word) {
    char byte;
    dprintf(1, "%s\n", word);
    while (read(0, &byte, 1) == 1 && byte != '\n') {}
}

__attribute__((noipa)) static void take(int count) {
    for (int i = 0; i < count; i++) {
        blocks[i] = malloc(1000);
        if (i < 7)
            files[i] = open("/dev/null", O_RDONLY);
    }
}

static void drop(int some_blocks, int some_files) {
    for (int i = 0; i < some_blocks; i++)
        free(blocks[i]);
    for (int i = 0; i < some_files; i++)
        close(files[i]);
}

int main(void) {
    take(100);
    step("taken");
    if (fork() == 0) {
        drop(40, 2);
        _exit(0);
    }
    wait(NULL);
    drop(100, 7);
    step("dropped");
}
