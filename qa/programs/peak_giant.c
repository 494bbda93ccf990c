/* Holds 100 small blocks, and later only one of 4 GiB and 24 bytes, whose size
 * looks small in 32 bits. It lies in the heap, with an ordinary header.
 */
#include <malloc.h>

#include "check.h"

int main(void) {
    CHECK(mallopt(M_MMAP_MAX, 0));
    void *volatile blocks[100];
    for (int i = 0; i < 100; i++)
        CHECK(blocks[i] = malloc(24));
    for (int i = 0; i < 100; i++)
        free(blocks[i]);
    CHECK(blocks[0] = malloc((1UL << 32) + 24));
    free(blocks[0]);
}
