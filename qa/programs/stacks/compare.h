/* What compare.c and the qa-capture crate offer to a program that links them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "../check.h"

#define FRAME __attribute__((noipa))
#define NO_TAIL_CALL __asm__ volatile("" ::: "memory")

enum { CAPACITY = 512 };

struct captured {
    const uint64_t *addresses;
    size_t depth, kept;
    bool truncated;
};

#ifdef __cplusplus
extern "C" {
#endif
size_t capture_size(void);
struct captured capture(void *stack, int (*probe)(uintptr_t page));
void capture_forget_rules(void);
bool capture_has_build_id(uint64_t address);

int probe_page(uintptr_t page);
/* Captures the stack, and ends the process if libgcc sees another. */
struct captured compared(void);
#ifdef __cplusplus
}
#endif
