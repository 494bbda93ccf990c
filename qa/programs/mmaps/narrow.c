/* A 32-bit program that needs no 32-bit libc: build it with -m32 -static -nostdlib. */

static long call(long number, long first, long second, long third) {
    long result;
    __asm__ volatile("int $0x80" : "=a"(result) : "a"(number), "b"(first), "c"(second), "d"(third) : "memory");
    return result;
}

/* mmap2(0, 20480, PROT_READ, MAP_PRIVATE, 0, 1 page) */
__asm__(".text\nmap_input: pusha; mov $192, %eax; xor %ebx, %ebx; mov $20480, %ecx; mov $1, %edx\n"
        "mov $2, %esi; xor %edi, %edi; mov $1, %ebp; int $0x80; popa; ret");
void map_input(void);

void _start(void) {
    static const long old_arguments[] = {0, 12288, 3, 0x22, -1, 0};
    long block = call(90, (long)old_arguments, 0, 0);
    call(125, block, 4096, 1);
    call(91, block + 8192, 4096, 0);
    call(45, call(45, 0, 0, 0) + 8192, 0, 0);
    map_input();
    call(1, 0, 0, 0);
}
