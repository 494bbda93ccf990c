/* A plug-in whose one function, NAME, loses a descriptor. */
#include <unistd.h>

int NAME(void) { return dup(0) + 1; }
