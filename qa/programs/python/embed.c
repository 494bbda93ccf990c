/* embed LIBRARY CODE: loads Python privately, runs some code, unloads it, and does all that again. */
#include <dlfcn.h>

#include "../check.h"

int main(int argc, char **argv) {
    for (int round = 0; round < 2; round++) {
        void *python = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
        CHECK(python);
        ((void (*)(void))dlsym(python, "Py_Initialize"))();
        CHECK(((int (*)(const char *))dlsym(python, "PyRun_SimpleString"))(argv[2]) == 0); /* main */
        ((void (*)(void))dlsym(python, "Py_Finalize"))();
        CHECK(dlclose(python) == 0);
        free(malloc(1000));
    }
    return 0;
}
