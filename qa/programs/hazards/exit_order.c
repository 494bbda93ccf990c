/* Frees blocks and uses libc in an exit handler, and with -DLIBRARY in the
 * destructor of a library that is finalised after the agent. */
#include "../check.h"

static char *held;

static void clean_up(const char *who) {
    char *words;
    CHECK(asprintf(&words, "%s frees %s", who, held) > 0);
    say("%s", words);
    free(words);
    free(held);
}

#ifdef LIBRARY
__attribute__((constructor)) static void load(void) { held = strdup("its block"); }
__attribute__((destructor)) static void unload(void) { clean_up("the library"); }
#else
static void at_exit(void) { clean_up("the program"); }

int main(int argc, char **argv) {
    /* With an argument, libc keeps a buffer that it needs after every handler. */
    if (argc > 1)
        puts("flushed last");
    held = strdup("its block");
    atexit(at_exit);
}
#endif
