/* Loads a plugin, calls its `main` and unloads it again, three times. After the first, it renames
 * any second argument to the third. */
#include <dlfcn.h>

#include "../check.h"

int main(int argc, char **argv) {
    for (int round = 0; round < 3; round++) {
        void *plugin = dlopen(argv[1], RTLD_LAZY | RTLD_LOCAL);
        CHECK(plugin);
        int (*run)(void) = dlsym(plugin, "main");
        CHECK(run && run() == 0 && dlclose(plugin) == 0);
        CHECK(round > 0 || argc < 4 || rename(argv[2], argv[3]) == 0);
    }
}
