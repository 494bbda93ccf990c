/* With -DAUDITOR, an auditing library that binds the program's realloc to a function that fails.
 * The program says what its call gave. */
#include <link.h>

#include "check.h"

#ifdef AUDITOR
static void *refuse(void) { return NULL; }

unsigned la_version(unsigned version) { return version; }

unsigned la_objopen(struct link_map *map, Lmid_t space, uintptr_t *cookie) {
    (void)space, (void)cookie;
    return map->l_prev ? LA_FLG_BINDTO : LA_FLG_BINDFROM;
}

uintptr_t la_symbind64(Elf64_Sym *symbol, unsigned index, uintptr_t *from, uintptr_t *to, unsigned *flags,
                       const char *name) {
    (void)index, (void)from, (void)to;
    return !(*flags & LA_SYMB_DLSYM) && !strcmp(name, "realloc") ? (uintptr_t)refuse : symbol->st_value;
}
#else
int main(void) { say("%s", realloc(malloc(10), 100) ? "granted" : "refused"); }
#endif
