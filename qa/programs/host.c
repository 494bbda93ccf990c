/* A C program that loads each plugin named, locally, and calls its `main`. */
#include <dlfcn.h>

#include "check.h"

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        void *plugin = dlopen(argv[i], RTLD_LAZY | RTLD_LOCAL);
        CHECK(plugin);
        int (*run)(void) = dlsym(plugin, "main");
        CHECK(run && run() == 0);
    }
}
