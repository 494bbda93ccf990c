/* A library that leaks a block from the function NAME. */
#include <stdlib.h>

void *volatile kept;

__attribute__((noipa)) static void NAME(size_t size) { kept = malloc(size); }

void enter(size_t size) { NAME(size); }
