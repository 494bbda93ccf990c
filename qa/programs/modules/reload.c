/* Loads a plugin, calls its `main` and unloads it again, three times. */
#include <dlfcn.h>

#include "../check.h"

int main(int argc, char **argv) {
    for (int round = 0; round < 3; round++) {
        void *plugin = dlopen(argv[1], RTLD_LAZY | RTLD_LOCAL);
        CHECK(plugin);
        int (*run)(void) = dlsym(plugin, "main");
        CHECK(run && run() == 0 && dlclose(plugin) == 0);
    }
}
