/* A program with an allocator of its own, which libc uses too. */
#include "../check.h"

static _Alignas(16) char arena[1 << 20];
static size_t used;

void *malloc(size_t size) {
    void *block = arena + used;
    used += (size + 16) & ~15;
    return block;
}

void *calloc(size_t count, size_t size) { return malloc(count * size); }
void *realloc(void *old, size_t size) { return old ? memmove(malloc(size), old, size) : malloc(size); }
void free(void *block) {}

int main(void) {
    char *copy = strdup("mine");
    CHECK(copy >= arena && copy < arena + used);
    puts(copy);
}
