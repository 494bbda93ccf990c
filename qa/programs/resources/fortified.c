/* With _FORTIFY_SOURCE, flags that are not constant turn these into __open_2 and its kin. */
#include <fcntl.h>

#include "changes.h"

static volatile int flags = O_RDONLY;

int main(void) {
    begin();
    MAKES_FD(open("/dev/null", flags));
    MAKES_FD(open64("/dev/null", flags));
    MAKES_FD(openat(AT_FDCWD, "/dev/null", flags));
    MAKES_FD(openat64(AT_FDCWD, "/dev/null", flags));
    end();
}
