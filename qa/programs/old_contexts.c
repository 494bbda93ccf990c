/* Leaks 10 bytes outside any context, 200 in the first, and 3000 in both. */
#include <sp_rtrace_context.h>

#include "check.h"

static void *volatile kept;

int main(void) {
    unsigned first = sp_context_create("first one"), second = sp_context_create("second");
    CHECK(first == 1 && second == 2 && sp_context_get_count() == 2);
    kept = malloc(10);
    sp_context_enter(first | 8);
    kept = malloc(200);
    sp_context_enter(second);
    CHECK(sp_context_get_mask() == 3);
    kept = malloc(3000);
    sp_context_exit(3);
    CHECK(sp_context_get_mask() == 0);
    return 0;
}
