// Programs that have hung or crashed under other tracers. The argument names one.
#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <thread>

#include "../check.h"

#define FRAME extern "C" __attribute__((noipa))

extern "C" void __register_frame(void *);
void *volatile kept;

FRAME void mark() { kept = malloc(77); }

FRAME void descend(int frames, void (*bottom)()) {
    frames ? descend(frames - 1, bottom) : bottom();
    __asm__ volatile("");
}

// A thread takes its first stack, through a library that is new, while another has the loader's lock.
static void wait_for_a_stack_under_the_lock() {
    void *library = dlopen("./plugin.so", RTLD_NOW);
    CHECK(library);
    dl_iterate_phdr(
        [](dl_phdr_info *, size_t, void *enter) {
            return std::thread((void (*)(size_t))enter, 76).join(), 1;
        },
        dlsym(library, "enter"));
}

static void loader() {
    std::thread walker([] {
        for (int i = 0; i < 3000; i++)
            dl_iterate_phdr([](dl_phdr_info *, size_t, void *) { return free(malloc(9)), 0; }, NULL);
    });
    std::thread loader([] {
        for (int i = 0; i < 300; i++)
            CHECK(dlclose(dlopen("libresolv.so.2", RTLD_NOW)) == 0);
    });
    for (int i = 0; i < 100000; i++)
        free(malloc(10));
    walker.join();
    loader.join();
}

static void exceptions() {
    for (int i = 0; i < 2000; i++)
        try {
            descend(i % 40, [] { free(malloc(9)), throw 1; });
        } catch (int) {
        }
}

// libgcc sorts registered unwind data, with its lock held, in memory that it allocates.
static void registered() {
    dl_iterate_phdr(
        [](dl_phdr_info *program, size_t, void *) {
            for (int i = 0; i < program->dlpi_phnum; i++)
                if (program->dlpi_phdr[i].p_type == PT_GNU_EH_FRAME) {
                    char *pointer = (char *)program->dlpi_addr + program->dlpi_phdr[i].p_vaddr + 4;
                    __register_frame(pointer + *(int32_t *)pointer);
                }
            return 1;
        },
        NULL);
    void *frames[8];
    CHECK(backtrace(frames, 8) > 1);
    exceptions();
}

static void jumps() {
    static jmp_buf back;
    for (volatile int i = 0; i < 2000; i = i + 1)
        if (!setjmp(back))
            descend(i % 40, [] { free(malloc(9)), longjmp(back, 1); });
}

static void generated() {
    // push %rax; call *%rsi; pop %rcx; ret
    const unsigned char code[] = {0x50, 0xff, 0xd6, 0x59, 0xc3};
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, code, sizeof code);
    CHECK(mprotect(page, 4096, PROT_READ | PROT_EXEC) == 0);
    kept = ((void *(*)(size_t, void *(*)(size_t)))page)(78, malloc);
}

static ucontext_t fibers[3], home;
static char stacks[3][64 << 10];

FRAME void fiber(int index) {
    for (;;) {
        // What lies above the call, return addresses included, must stay as it is.
        static char before[sizeof *stacks];
        char *frame = (char *)__builtin_frame_address(0), *top = stacks[index] + sizeof *stacks;
        memcpy(before, frame, top - frame);
        kept = malloc(79);
        CHECK(!memcmp(before, frame, top - frame));
        swapcontext(&fibers[index], &home);
    }
}

static void resume_fibers() {
    for (int i = 0; i < 3; i++) {
        getcontext(&fibers[i]);
        fibers[i].uc_stack = {stacks[i], 0, sizeof stacks[i]};
        makecontext(&fibers[i], (void (*)())fiber, 1, i);
    }
    for (int turn = 0; turn < 30; turn++)
        std::thread([=] { swapcontext(&home, &fibers[turn % 3]); }).join();
}

int main(int, char **argv) {
    const struct {
        const char *name;
        void (*run)();
    } hazards[] = {
        {"held", wait_for_a_stack_under_the_lock},
        {"loader", loader}, {"exceptions", exceptions}, {"registered", registered},
        {"jumps", jumps},   {"generated", generated},   {"fibers", resume_fibers},
    };
    for (auto hazard : hazards)
        if (!strcmp(argv[1], hazard.name))
            hazard.run();
    mark();
    return 0;
}
