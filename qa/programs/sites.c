/* Prints where two inlined calls return to, as link-time addresses: what a recorder would see. */
#include <stdio.h>

extern char __executable_start;

__attribute__((noipa)) static void xmalloc(void) {
    printf("%lu\n", (unsigned long)((char *)__builtin_return_address(0) - &__executable_start));
}

static inline void load_row(void) {
    xmalloc(); /* line 11 */
}

int main(void) {
    load_row(); /* line 15 */
    load_row(); /* line 16 */
    return 0;
}
