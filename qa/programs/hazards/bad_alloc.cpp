// An impossible new calls the new-handler and then throws; counting goes on afterwards.
#include <cstdint>
#include <new>

#include "../tally.h"

static volatile std::size_t impossible = SIZE_MAX / 2 - 4095;
static int handled, destroyed, caught;

struct Local {
    ~Local() { destroyed++; }
};

template <class Allocate> static void must_throw(Allocate allocate) {
    std::set_new_handler([] {
        handled++;
        std::set_new_handler(nullptr);
    });
    try {
        Local local;
        CHECK(!allocate());
    } catch (const std::bad_alloc &) {
        caught++;
    }
}

int main() {
    begin_heap();
    must_throw([] { return operator new(impossible); });
    must_throw([] { return operator new[](impossible); });
    must_throw([] { return operator new(impossible, std::align_val_t{64}); });
    CHECK(!operator new(impossible, std::nothrow));
    CHECK(handled == 3 && destroyed == 3 && caught == 3);
    // The exceptions themselves come and go on the heap.
    step("throwing", "memory.live.count=0 memory.live.bytes=0 memory.alloc.count=* memory.alloc.bytes=* "
                     "memory.free.count=* memory.free.bytes=* memory.fail.count=*");
    PAIR(operator new(40), operator delete(block));
    PAIR(malloc(40), free(block));
    end();
}
