/* The demo's program: serves a hundred requests a second for ten minutes, and
 * forgets to free the reply to every tenth. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { REPLY_BYTES = 4096, REQUESTS = 60000 };

__attribute__((noipa)) static char *make_reply(int request) {
    char *reply = malloc(REPLY_BYTES);
    if (reply)
        snprintf(reply, REPLY_BYTES, "reply to request %d", request);
    return reply;
}

__attribute__((noipa)) static void serve(int request) {
    char *reply = make_reply(request);
    if (request % 10 == 0)
        return;
    free(reply);
}

int main(void) {
    for (int request = 0; request < REQUESTS; request++) {
        serve(request);
        usleep(10000);
    }
}
