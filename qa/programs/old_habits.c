/* Leaks five blocks of 24 bytes in `load`, one of 40 in `name`, one of 5000 and a descriptor. */
#include <fcntl.h>

#include "check.h"

static void *volatile kept;

__attribute__((noipa)) static void load(void) {
    for (int row = 0; row < 5; row++)
        kept = malloc(24);
}

__attribute__((noipa)) static void name(void) { kept = malloc(40); }

int main(void) {
    load();
    name();
    free(malloc(100));
    kept = memset(malloc(5000), 1, 5000);
    return open("/dev/null", O_RDONLY) < 0;
}
