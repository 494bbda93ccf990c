// Runs out of memory in `operator new` four times, with a handler that uses the operator too.
#include <sys/resource.h>

#include <new>

#include "steps.h"

namespace {
rlimit usual;
long handled;
void *held[1 << 21];

void make_room() {
    CHECK(setrlimit(RLIMIT_AS, &usual) == 0);
    operator delete(operator new(64));
    handled++;
}
}

int main() {
    CHECK(getrlimit(RLIMIT_AS, &usual) == 0);
    std::set_new_handler(make_room);
    begin();
    size_t count = 0;
    for (long round = 1; round <= 4; round++) {
        rlimit none = {0, usual.rlim_max};
        CHECK(setrlimit(RLIMIT_AS, &none) == 0);
        while (handled < round) {
            CHECK(count < LENGTH(held));
            held[count++] = operator new(64);
        }
    }
    for (size_t index = 0; index < count; index++)
        operator delete(held[index]);
    step("all", "memory.alloc.count=%zu memory.free.count=%zu memory.alloc.bytes=* memory.free.bytes=* memory.fail.count=*",
         count + handled, count + handled);
    end();
}
