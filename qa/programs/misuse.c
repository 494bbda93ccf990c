/* misuse double|invalid: a fault that glibc answers with a message and SIGABRT. */
#include "check.h"

int main(int argc, char **argv) {
    char *volatile block = calloc(1, 100);
    if (!strcmp(argv[1], "double"))
        free(block);
    else
        block += 32;
    free(block);
}
