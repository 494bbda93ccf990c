/* Opens two descriptors behind libc's back. Closes one of them, and one of libc's, that way. */
#include <fcntl.h>
#include <sys/syscall.h>

#include "../check.h"

static long raw(long number, long first, long second) {
    __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second) : "rcx", "r11", "memory");
    CHECK(number >= 0);
    return number;
}

int main(void) {
    int seen = open("/dev/null", O_RDONLY);
    int first = raw(SYS_open, (long)"/dev/null", O_RDONLY);
    int second = raw(SYS_open, (long)"/dev/null", O_RDONLY);
    checkpoint("opened");
    raw(SYS_close, first, 0);
    raw(SYS_close, seen, 0);
    CHECK(close(second) == 0);
    checkpoint("closed");
}
