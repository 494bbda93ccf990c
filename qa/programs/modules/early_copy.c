/* A library whose constructor copies 11 bytes, before those of the preloaded modules have run. */
#include "../check.h"

__attribute__((constructor)) static void copy(void) {
    char to[11];
    errno = EDOM;
    CHECK(!strcmp(memcpy(to, "ten chars.", 11), "ten chars.") && errno == EDOM);
}
