/* resize zero|impossible|null: one corner of realloc. */
#include <stdint.h>

#include "../check.h"

__attribute__((noipa)) static void *resize(void *block, size_t size) { return realloc(block, size); }

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "zero"))
        CHECK(!resize(malloc(40), 0));
    else if (!strcmp(argv[1], "impossible"))
        CHECK(!resize(malloc(40), SIZE_MAX / 2) && errno == ENOMEM);
    else
        CHECK(resize(NULL, 40));
}
