/* Holds 10 MiB, forks 50 children one at a time, waits for each, and frees it. */
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void) {
    void *block = malloc(10 << 20);
    for (int i = 0; i < 50; i++) {
        if (fork() == 0) {
            free(malloc(8));
            usleep(i % 2 * 2000);
            _exit(0);
        }
        wait(NULL);
    }
    free(block);
}
