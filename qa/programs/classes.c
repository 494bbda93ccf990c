/* classes KEEP: allocates each small size three times and prints the bytes that it was granted.
 * It frees them all, unless KEEP is 1. */
#include <malloc.h>

#include "check.h"

int main(int argc, char **argv) {
    size_t granted = 0;
    CHECK(argc == 2);
    for (int round = 0; round < 3; round++)
        for (size_t size = 0; size < 2100; size++) {
            void *block = malloc(size);
            granted += malloc_usable_size(block);
            if (!atoi(argv[1]))
                free(block);
        }
    say("%zu", granted);
}
