/* Fills blocks to their usable size, resizes and frees them, and prints the sizes. */
#include <malloc.h>

#include "../check.h"

int main(void) {
    for (size_t size = 1; size < 4 << 20; size = size * 3 + 1) {
        char *block = malloc(size), *neighbour = malloc(size);
        size_t usable = malloc_usable_size(block);
        memset(block, 'b', usable);
        memset(neighbour, 'n', malloc_usable_size(neighbour));
        block = realloc(block, usable * 2);
        for (size_t i = 0; i < usable; i++)
            CHECK(block[i] == 'b');
        say("%zu: %zu then %zu", size, usable, malloc_usable_size(block));
        free(block);
        free(neighbour);
    }
}
