/* Nothing but small copies, for the benchmark: copies TIMES */
#include "../check.h"

int main(int argc, char **argv) {
    static char from[64], to[64];
    CHECK(argc == 2);
    for (long left = atol(argv[1]); left > 0; left--)
        memcpy(to, from, 32);
}
