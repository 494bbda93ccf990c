/* What the test programs share. Nothing here uses the heap unless a check fails,
 * so a program's counts are those of its own calls. */
#pragma once

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition)                                                                      \
    do {                                                                                      \
        if (!(condition)) {                                                                   \
            dprintf(2, "%s:%d: failed: %s (errno %d)\n", __FILE__, __LINE__, #condition, errno); \
            _exit(1);                                                                         \
        }                                                                                     \
    } while (0)

#define LENGTH(array) (sizeof(array) / sizeof *(array))

/* Prints a line, without the buffer that stdio would allocate. */
__attribute__((format(printf, 1, 2))) static inline void say(const char *format, ...) {
    char line[512];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    CHECK(length >= 0 && length < (int)sizeof line);
    line[length++] = '\n';
    CHECK(write(1, line, length) == length);
}

/* Prints `name`, then stands still until a line or the end arrives on standard input. */
static inline void checkpoint(const char *name) {
    say("%s", name);
    char byte;
    while (read(0, &byte, 1) == 1 && byte != '\n') {
    }
}

/* Waits for a child, which must succeed. */
static inline void reap(pid_t child) {
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child);
    CHECK(status == 0);
}

/* Leaks `count` blocks of `size` bytes. */
static inline void leak(long count, size_t size) {
    while (count-- > 0)
        CHECK(malloc(size));
}
