/* Prints what a program can see of its own state, all of which tracing must leave alone. */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>

#include "check.h"

static void *first_call(void *where) {
    errno = EDOM;
    free(malloc(10));
    say("errno after the first call in %s: %d", (char *)where, errno);
    return NULL;
}

int main(void) {
    say("errno at start: %d", errno);
    say("dlerror at start: %d", dlerror() != NULL);
    char *heap = sbrk(0);
    say("first block at: %td", (char *)malloc(10) - heap);

    CHECK(!dlopen("libabsent.so", RTLD_NOW));
    free(realloc(aligned_alloc(64, 64), 1000));
    say("dlerror is kept: %d", dlerror() != NULL);

    for (int fd = 0; fd < 1024; fd++)
        if (fcntl(fd, F_GETFD) >= 0)
            say("descriptor %d", fd);

    FILE *status = fopen("/proc/self/status", "r");
    const char *fields[] = {"Name", "Umask", "Threads", "SigBlk", "SigIgn", "SigCgt", "NoNewPrivs"};
    for (char line[256]; fgets(line, sizeof line, status);)
        for (size_t i = 0; i < LENGTH(fields); i++)
            if (!strncmp(line, fields[i], strlen(fields[i])))
                say("%s", strtok(line, "\n"));

    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, first_call, "a thread") == 0);
    pthread_join(thread, NULL);

    errno = EDOM;
    pid_t child = fork();
    if (child == 0) {
        say("errno after fork: %d", errno);
        first_call("a child");
        exit(0);
    }
    reap(child);
}
