/* Makes exactly the calls that it is told to, a command for each line of its input:
 *
 *   leak COUNT SIZE    malloc that many blocks
 *   free COUNT         free the last of them
 *   fail               make one malloc fail
 *   exec PROGRAM       become that program
 *
 * It prints "ready" at the start and "done" after each command. */
#include "check.h"

static void *blocks[100000];
static long held;

__attribute__((noipa)) static void hoard(long count, size_t size) {
    while (count-- > 0)
        CHECK((blocks[held++] = malloc(size)));
}

static int next_line(char *line, size_t room) {
    size_t length = 0;
    while (length < room - 1 && read(0, line + length, 1) == 1 && line[length] != '\n')
        length++;
    line[length] = 0;
    return length > 0;
}

int main(void) {
    char line[256];
    long count, size;
    say("ready");
    while (next_line(line, sizeof line)) {
        if (sscanf(line, "leak %ld %ld", &count, &size) == 2) {
            hoard(count, size);
        } else if (sscanf(line, "free %ld", &count) == 1) {
            while (count-- > 0)
                free(blocks[--held]);
        } else if (strcmp(line, "fail") == 0) {
            CHECK(!malloc(1L << 62));
        } else {
            CHECK(strncmp(line, "exec ", 5) == 0 && execl(line + 5, line + 5, NULL) == 0);
        }
        say("done");
    }
}
