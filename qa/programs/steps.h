/* The known-answer protocol, whose other end is `qa::follow`.
 *
 * After `begin()`, a program does something and calls `step` with a name and
 * the changes that it must have caused, as in "memory.alloc.count=2". The test
 * reads the counts while the program stands still. A counter that is not named
 * must not have moved, and a change of `*` may be anything. */
#pragma once

#include "check.h"

static inline void begin(void) { checkpoint("begin:"); }

__attribute__((format(printf, 2, 3))) static inline void step(const char *name, const char *changes, ...) {
    char line[500];
    int length = snprintf(line, sizeof line, "%s: ", name);
    va_list arguments;
    va_start(arguments, changes);
    vsnprintf(line + length, sizeof line - length, changes, arguments);
    va_end(arguments);
    checkpoint(line);
}

/* A step that must change nothing. */
static inline void idle_step(const char *name) { step(name, "%s", ""); }

static inline void end(void) { say("end"); }
