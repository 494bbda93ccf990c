/* addresses hole|locked: after "ready", makes its first traced events in a delicate state. */
#include <sys/mman.h>

#include "../check.h"

enum { SIZE = 256 << 20, FLAGS = MAP_PRIVATE | MAP_ANONYMOUS };

int main(int argc, char **argv) {
    CHECK(argc == 2);
    if (!strcmp(argv[1], "locked")) {
        CHECK(mlockall(MCL_CURRENT | MCL_FUTURE) == 0);
        checkpoint("ready");
        leak(100, 100);
    } else {
        long *words = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, FLAGS, -1, 0);
        checkpoint("ready");
        CHECK(munmap(words, SIZE) == 0);
        CHECK(mmap(words, SIZE, PROT_READ | PROT_WRITE, FLAGS | MAP_FIXED, -1, 0) == words);
        leak(100, 100);
        for (size_t i = 0; i < SIZE / sizeof *words; i++)
            CHECK(words[i] == 0);
    }
    checkpoint("done");
}
