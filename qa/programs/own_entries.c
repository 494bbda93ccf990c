/* Calls, in steps, those of an allocator's own functions that it has. */
#include "tally.h"

#define WEAK __attribute__((weak))
WEAK void *mi_malloc(size_t), *mi_zalloc_aligned(size_t, size_t), *mi_recalloc(void *, size_t, size_t), *mi_new_n(size_t, size_t);
WEAK void *mi_heap_new(void), *mi_heap_malloc(void *, size_t), *mi_heap_realloc(void *, void *, size_t);
WEAK char *mi_strdup(const char *), *mi_heap_strndup(void *, const char *, size_t);
WEAK unsigned short *mi_wcsdup(const unsigned short *);
WEAK void mi_free(void *), mi_free_size(void *, size_t), mi_cfree(void *);
WEAK void *tc_malloc(size_t), *tc_newarray(size_t), *tc_memalign(size_t, size_t), *tc_realloc(void *, size_t);
WEAK void tc_free(void *), tc_free_sized(void *, size_t), tc_deletearray(void *);
void *__libc_malloc(size_t), *__libc_memalign(size_t, size_t), __libc_free(void *);

int main(void) {
    CHECK(mi_malloc || tc_malloc);
    void *heap = mi_heap_new ? mi_heap_new() : NULL;
    begin_heap();
    PAIR(strdup("a copy"), free(block));
    PAIR(__libc_malloc(100), __libc_free(block));
    PAIR(__libc_memalign(64, 100), free(block));
    if (mi_malloc) {
        PAIR(mi_malloc(100), mi_free(block));
        PAIR(mi_zalloc_aligned(256, 64), mi_cfree(block));
        PAIR(mi_new_n(3, 40), mi_free_size(block, 120));
        PAIR(mi_recalloc(giving(got(malloc(8))), 30, 30), free(block));
        PAIR(mi_strdup("a copy"), mi_free(block));
        PAIR(mi_wcsdup(u"abc"), mi_free(block));
        PAIR(mi_heap_strndup(heap, "a part of it", 6), mi_free(block));
        PAIR(mi_heap_realloc(heap, giving(got(mi_heap_malloc(heap, 8))), 5000), mi_free(block));
    } else {
        PAIR(tc_malloc(100), tc_free_sized(block, 100));
        PAIR(tc_newarray(100), tc_deletearray(block));
        PAIR(tc_realloc(giving(got(tc_memalign(64, 100))), 5000), tc_free(block));
    }
    end();
}
