/* Holds 3,000 blocks of 3,000,000 bytes in all. Later it passes that once by one
 * block with far fewer bytes, and once by 16 bytes with far fewer blocks.
 */
#include <stdlib.h>

static void *volatile held[3001];

static void hold(int blocks, size_t size, size_t last) {
    for (int block = 0; block < blocks; block++)
        held[block] = malloc(block + 1 < blocks ? size : last);
    for (int block = 0; block < blocks; block++)
        free(held[block]);
}

int main(void) {
    hold(3000, 1000, 1000);
    hold(3001, 24, 24);
    hold(1000, 3000, 3016);
}
