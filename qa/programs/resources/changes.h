/* The changes that steps with descriptors and streams announce. */
#pragma once

#include "../steps.h"

#define FDS(made, ended) " file.fd.alloc.count=" #made " file.fd.free.count=" #ended
#define STREAMS(made, ended) " file.fp.alloc.count=" #made " file.fp.free.count=" #ended

/* A step in which `call` returns one new descriptor, and one in which it is closed. */
#define MAKES_FD(call)                        \
    do {                                      \
        int made = call;                      \
        CHECK(made >= 0);                     \
        step(#call, FDS(1, 0));               \
        CHECK(close(made) == 0);              \
        step("close after " #call, FDS(0, 1)); \
    } while (0)

/* A step in which `condition`, which must hold, has these changes. */
#define STEP(condition, changes)         \
    do {                                 \
        CHECK(condition);                \
        step(#condition, "%s", changes); \
    } while (0)
