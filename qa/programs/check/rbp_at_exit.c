/* With -DSHIM, an `exit` that begins as in a glibc with frame pointers. Without it, a program that
 * calls `exit` while it holds a block in rbp alone. */
#include <stdlib.h>

#ifdef SHIM
#include <dlfcn.h>

static void (*next)(int);

__attribute__((constructor)) static void start(void) { next = dlsym(RTLD_NEXT, "exit"); }

__attribute__((optimize("no-omit-frame-pointer", "no-optimize-sibling-calls"))) void exit(int status) {
    next(status);
    abort();
}
#else
int main(void) {
    __asm__ volatile("and $-16, %rsp; mov $100, %edi; call malloc@PLT; mov %rax, %rbp; xor %eax, %eax; xor %edi, %edi; call exit@PLT");
}
#endif
