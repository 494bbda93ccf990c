/* Under a parent that outlives them, one child is killed, and another leaks steadily and opens 30 files. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

void *volatile kept[31];

static void *idle(void *nothing) { return nothing; }

__attribute__((noipa)) static void serve(int request) {
    char name[16];
    snprintf(name, sizeof name, "%02d.dat", request);
    kept[request] = malloc(1000);
    if (open(name, O_CREAT | O_WRONLY, 0600) < 0) abort();
}

int main(void) {
    if (fork() == 0) {
        free(malloc(1));
        usleep(20000);
        raise(SIGKILL);
    }
    wait(NULL);
    if (fork() == 0) {
        kept[30] = malloc(1 << 20);
        for (int request = 0; request < 30; request++) {
            serve(request);
            usleep(5000);
        }
        _exit(0);
    }
    wait(NULL);
    pthread_t thread;
    pthread_create(&thread, NULL, idle, NULL);
    usleep(50000);
}
