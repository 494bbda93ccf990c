/* Takes, resizes and frees blocks at random, so that the heap keeps coming back
 * to its peak and passes it by a little. Prints the most blocks and the most
 * bytes that it held, which come at different times, and then those that it
 * still holds.
 *
 *   peak_walk SEED [RELEASED HELD]
 *
 * First it takes and frees RELEASED bytes in small pieces, and then takes one
 * block of HELD bytes, which it never touches.
 */
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

enum { PLACES = 3000, STEPS = 300000, PIECE = 50008 };

static void *held[PLACES];

int main(int argc, char **argv) {
    if (argc != 2 && argc != 4)
        return 2;
    srand48(atol(argv[1]));
    long blocks = 0, bytes = 0, most_blocks = 0, most_bytes = 0;
    if (argc == 4) {
        for (long left = atol(argv[2]); left > 0; left -= PIECE) {
            void *volatile piece = malloc(PIECE);
            free(piece);
        }
        /* Enough for the fast path to open, if there were no pieces. */
        for (int block = 0; block < 100; block++) {
            void *volatile small = malloc(1);
            free(small);
        }
        void *volatile ballast = malloc(atol(argv[3]));
        if (!ballast)
            return 1;
        blocks++;
        bytes += malloc_usable_size(ballast);
    }
    for (int step = 0; step < STEPS; step++) {
        void **place = &held[lrand48() % PLACES];
        if (*place) {
            blocks--;
            bytes -= malloc_usable_size(*place);
            if (step % 3) {
                free(*place);
                *place = NULL;
                continue;
            }
        }
        size_t size = 1 + lrand48() % (step % 1000 ? 200 : 12000);
        *place = step % 3 == 0 ? realloc(*place, size) : step % 2 ? malloc(size) : calloc(1, size);
        blocks++;
        bytes += malloc_usable_size(*place);
        most_blocks = blocks > most_blocks ? blocks : most_blocks;
        most_bytes = bytes > most_bytes ? bytes : most_bytes;
    }
    /* A buffer would be one more block. */
    setvbuf(stdout, NULL, _IONBF, 0);
    printf("%ld %ld %ld %ld\n", most_blocks, most_bytes, blocks, bytes);
}
