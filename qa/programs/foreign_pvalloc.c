/* Under jemalloc, pvalloc is still glibc's, and jemalloc must not be asked about its block. */
#include <malloc.h>

#include "check.h"

int main(void) {
    char *block = pvalloc(100);
    CHECK(block);
    memset(block, 1, 4096);
}
