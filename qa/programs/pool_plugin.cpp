// A plugin for host.c. With -DPOOL it has its own operator new, which must serve it.
#include <new>

#include "check.h"

alignas(16) static char pool[64];

#ifdef POOL
void *operator new(std::size_t) { return pool; }
void operator delete(void *) noexcept {}
void operator delete(void *, std::size_t) noexcept {}
#endif

int main() {
    // Through a pointer, or the compiler takes it that a new block cannot be `pool`.
    void *(*volatile allocate)(std::size_t) = operator new;
    void *block = allocate(8);
    say("%s", block == pool ? "pool" : "heap");
    operator delete(block);
    return 0;
}
