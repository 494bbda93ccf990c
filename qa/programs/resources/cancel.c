/* Cancels a thread that is blocked in accept, and one blocked in the open of a FIFO. */
#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "../check.h"

static int server;
static _Atomic pid_t blocked;

static void clean_up(void *call) { say("cleaned up after %s", (char *)call); }

static void *block(void *call) {
    pthread_cleanup_push(clean_up, call);
    blocked = gettid();
    CHECK((strcmp(call, "accept") ? open("fifo", O_RDONLY) : accept(server, NULL, NULL)) == -2);
    pthread_cleanup_pop(0);
    return NULL;
}

static int is_asleep(pid_t thread) {
    char path[64], text[512] = "";
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", thread);
    int fd = open(path, O_RDONLY);
    CHECK(read(fd, text, sizeof text - 1) > 0 && close(fd) == 0);
    return !!strstr(text, ") S ");
}

int main(void) {
    struct sockaddr_un name = {AF_UNIX, "socket"};
    server = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(bind(server, (void *)&name, sizeof name) == 0 && listen(server, 1) == 0);
    CHECK(mkfifo("fifo", 0600) == 0);
    char *calls[] = {"accept", "open"};
    for (size_t i = 0; i < LENGTH(calls); i++) {
        pthread_t thread;
        void *result;
        blocked = 0;
        CHECK(pthread_create(&thread, NULL, block, calls[i]) == 0);
        while (!blocked || !is_asleep(blocked))
            usleep(1000);
        CHECK(pthread_cancel(thread) == 0);
        CHECK(pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED);
    }
    unlink("socket");
    unlink("fifo");
}
