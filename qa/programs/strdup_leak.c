/* Loses 100 strings that libc makes, and keeps one. */
#include "check.h"

char *volatile kept;

__attribute__((noipa)) static void copy(void) {
    CHECK(strdup("a name that is lost")); /* copy */
}

int main(void) {
    kept = strdup("a name that is kept");
    for (int i = 0; i < 100; i++)
        copy();
}
