/* A plugin for host.c that opens a sibling which only its own RUNPATH finds. */
#include <dlfcn.h>

#include "../check.h"

int main(void) {
    CHECK(dlopen("libsibling.so", RTLD_NOW));
    say("found");
    return 0;
}
