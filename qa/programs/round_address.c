/* Frees 100 small blocks, and then one whose address is a multiple of 4 GiB, so
 * that its low half looks like null. Fails if it cannot get that.
 */
#include <stdlib.h>

int main(void) {
    for (int round = 0; round < 100; round++) {
        void *volatile block = malloc(24);
        free(block);
    }
    void *volatile block = aligned_alloc(1UL << 32, 24);
    if (!block)
        return 1;
    free(block);
}
