/* Prints those of its arguments that name a function which a call would reach unseen. */
#include <dlfcn.h>

#include "check.h"

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        Dl_info found;
        CHECK(dladdr(dlsym(RTLD_DEFAULT, argv[i]), &found));
        if (!strstr(found.dli_fname, "librtrace.so"))
            say("%s", argv[i]);
    }
}
