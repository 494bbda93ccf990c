/* double_fork PAGES: forks while RTRACE_DIR has one page left, and again when it has PAGES more. */
#include <fcntl.h>

#include "../check.h"

int main(int argc, char **argv) {
    static char page[4096];
    CHECK(argc == 2 && chdir(getenv("RTRACE_DIR")) == 0);
    int filler = open("filler", O_CREAT | O_WRONLY, 0600);
    off_t length = 0;
    while (write(filler, page, sizeof page) == sizeof page)
        length += sizeof page;
    for (int generation = 0; generation < 2; generation++) {
        length -= sizeof page * (generation ? atoi(argv[1]) : 1);
        CHECK(ftruncate(filler, length) == 0);
        pid_t child = fork();
        if (child) {
            reap(child);
            break;
        }
    }
}
