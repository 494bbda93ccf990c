// Calls every form of new and delete, in steps. Also built as a plugin for host.c.
#include <new>

#include "tally.h"

int main() {
    const std::align_val_t wide{256};
    const auto &nothrow = std::nothrow;
    begin_heap();
    PAIR(operator new(40), operator delete(block));
    PAIR(operator new(40), operator delete(block, 40));
    PAIR(operator new(40, nothrow), operator delete(block, nothrow));
    PAIR(operator new(512, wide), operator delete(block, wide));
    PAIR(operator new(512, wide), operator delete(block, 512, wide));
    PAIR(operator new(512, wide, nothrow), operator delete(block, wide, nothrow));
    PAIR(operator new[](40), operator delete[](block));
    PAIR(operator new[](40), operator delete[](block, 40));
    PAIR(operator new[](40, nothrow), operator delete[](block, nothrow));
    PAIR(operator new[](512, wide), operator delete[](block, wide));
    PAIR(operator new[](512, wide), operator delete[](block, 512, wide));
    PAIR(operator new[](512, wide, nothrow), operator delete[](block, wide, nothrow));
    PAIR(operator new(3 << 20), operator delete(block, 3 << 20));

    // One address, handed back and forth between the two families.
    for (int round = 0; round < 10; round++) {
        free(giving(got(malloc(40))));
        operator delete(giving(got(operator new(40))), 40);
        operator delete(giving(got(operator new(40))));
    }
    heap_step("reuse of an address");

    operator delete(nullptr);
    operator delete[](nullptr);
    heap_step("delete of null");
    end();
    return 0;
}
