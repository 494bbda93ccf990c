/* Every copy and fill function once, with its result and its size. */
#include <strings.h>
#include <wchar.h>

#include "../steps.h"

#define MOVES(bytes, condition) \
    CHECK(condition);           \
    step(#condition, "memtransfer.alloc.count=1 memtransfer.alloc.bytes=%d", bytes)

/* A fortified form, called as the compiler would call it. */
#define FORTIFIED(name, ...)                                  \
    ({                                                        \
        extern void *form_##name() __asm__("__" #name "_chk"); \
        form_##name(__VA_ARGS__, (size_t)64);                 \
    })

void *old_memcpy(void *, const void *, size_t);
__asm__(".symver old_memcpy, memcpy@GLIBC_2.2.5");

static char to[64], rows[100000];
static wchar_t wide[64];
const char *text = "seven c";
const wchar_t *wtext = L"seven c";

int main(void) {
    begin();
    MOVES(5, memcpy(to, text, 5) == to && !strcmp(to, "seven"));
    MOVES(4, memmove(to + 1, to, 4) == to + 1 && !strcmp(to, "sseve"));
    MOVES(6, mempcpy(to, text, 6) == to + 6);
    MOVES(3, memccpy(to, text, 'v', 7) == to + 3);
    MOVES(7, !memccpy(to, text, 'x', 7));
    MOVES(2, (bcopy("ab", to, 2), to[1] == 'b'));
    MOVES(9, memset(to, 'x', 9) == to && to[8] == 'x');
    MOVES(8, (bzero(to, 8), !to[7] && to[8]));
    MOVES(9, (explicit_bzero(to, 9), !to[8]));
    MOVES(7, strcpy(to, text) == to);
    MOVES(7, stpcpy(to, text) == to + 7);
    MOVES(7, strcat(to, text) == to && strlen(to) == 14);
    MOVES(20, strncpy(to, text, 20) == to);
    MOVES(20, stpncpy(to, text, 20) == to + 7);
    MOVES(3, strncat(to, text, 3) == to && strlen(to) == 10);
    MOVES(7, strncat(to, text, 30) == to);
    MOVES(7, !strcmp(strdup(text), text));
    MOVES(2, !strcmp(strndup(text, 2), "se"));
    MOVES(7, !strcmp(strndup(text, 1000), text));

    MOVES(20, wmemcpy(wide, wtext, 5) == wide);
    MOVES(16, wmemmove(wide + 1, wide, 4) == wide + 1);
    MOVES(24, wmempcpy(wide, wtext, 6) == wide + 6);
    MOVES(36, wmemset(wide, L'x', 9) == wide);
    MOVES(28, wcscpy(wide, wtext) == wide);
    MOVES(28, wcpcpy(wide, wtext) == wide + 7);
    MOVES(28, wcscat(wide, wtext) == wide);
    MOVES(80, wcsncpy(wide, wtext, 20) == wide);
    MOVES(80, wcpncpy(wide, wtext, 20) == wide + 7);
    MOVES(12, wcsncat(wide, wtext, 3) == wide);
    MOVES(28, !wcscmp(wcsdup(wtext), wtext));

    MOVES(5, FORTIFIED(memcpy, to, text, 5L) == to);
    MOVES(5, FORTIFIED(memmove, to, text, 5L) == to);
    MOVES(5, FORTIFIED(mempcpy, to, text, 5L) == to + 5);
    MOVES(5, FORTIFIED(memset, to, 'x', 5L) == to);
    MOVES(5, (FORTIFIED(explicit_bzero, to, 5L), !to[4]));
    MOVES(7, FORTIFIED(strcpy, to, text) == to);
    MOVES(7, FORTIFIED(stpcpy, to, text) == to + 7);
    MOVES(7, FORTIFIED(strcat, to, text) == to);
    MOVES(9, FORTIFIED(strncpy, to, text, 9L) == to);
    MOVES(9, FORTIFIED(stpncpy, to, text, 9L) == to + 7);
    MOVES(2, FORTIFIED(strncat, to, text, 2L) == to);
    MOVES(20, FORTIFIED(wmemcpy, wide, wtext, 5L) == wide);
    MOVES(20, FORTIFIED(wmemmove, wide, wtext, 5L) == wide);
    MOVES(20, FORTIFIED(wmempcpy, wide, wtext, 5L) == wide + 5);
    MOVES(20, FORTIFIED(wmemset, wide, L'x', 5L) == wide);
    MOVES(28, FORTIFIED(wcscpy, wide, wtext) == wide);
    MOVES(28, FORTIFIED(wcpcpy, wide, wtext) == wide + 7);
    MOVES(28, FORTIFIED(wcscat, wide, wtext) == wide);
    MOVES(36, FORTIFIED(wcsncpy, wide, wtext, 9L) == wide);
    MOVES(36, FORTIFIED(wcpncpy, wide, wtext, 9L) == wide + 7);
    MOVES(8, FORTIFIED(wcsncat, wide, wtext, 2L) == wide);

    for (int i = 0; i < 90000; i++)
        rows[i] = i % 101;
    MOVES(90000, old_memcpy(rows + 3, rows, 90000) == rows + 3);
    for (int i = 0; i < 90000; i++)
        CHECK(rows[i + 3] == i % 101);
    end();
}
