/* Two builds of one program. In NEW every line is elsewhere, and `work` takes more. */
#include <stdlib.h>

#ifdef NEW
#line 9
enum { TURNS = 20, BYTES = 5000000, CRUMBS = 1000 };
#else
#line 5
enum { TURNS = 10, BYTES = 100, CRUMBS = 1 };
#endif

void *volatile kept;

__attribute__((noipa)) static void cache(void) {
    kept = malloc(1 << 20);
    kept = malloc(3000);
}

__attribute__((noipa)) static void work(void) {
    for (int turn = 0; turn < TURNS; turn++)
        free(kept = malloc(BYTES));
}

__attribute__((noipa)) static void crumble(void) {
    for (int crumb = 0; crumb < CRUMBS; crumb++)
        free(kept = malloc(8));
}

int main(void) {
    cache();
    work();
    crumble();
}
