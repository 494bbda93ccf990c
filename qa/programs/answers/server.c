/* Serves as many requests as its argument says, beside a large cache and a pool that fills up.
 * Each request churns, and leaks 24 bytes and a descriptor. */
#include <fcntl.h>
#include <stdlib.h>

#define CALL __attribute__((noinline, noclone)) static void

static void *volatile kept;

CALL fill_cache(void) {
    for (int at = 0; at < 1000; at++) kept = malloc(4000);
}

CALL grow_pool(void) { kept = malloc(50000); }

CALL parse(void) {
    for (int at = 0; at < 100; at++) free(malloc(300));
}

CALL remember_client(void) { kept = malloc(24); }

CALL read_settings(void) { kept = (void *)(long)open("/dev/null", O_RDONLY); }

int main(int argc, char **argv) {
    fill_cache();
    free(malloc(1000000));
    for (int request = 0; argc > 1 && request < atoi(argv[1]); request++) {
        if (request < 4) grow_pool();
        parse();
        remember_client();
        read_settings();
    }
    return 0;
}
