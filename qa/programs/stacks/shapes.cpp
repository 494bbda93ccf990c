// Stacks of awkward shapes. The argument names one.
#include <alloca.h>
#include <dlfcn.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "compare.h"

enum { PAGE = 4096, ROOM = 16 * PAGE };

// The inner frames of every shape are unwound in the first round and reused in the second.
FRAME static void expect(bool truncated) {
    for (volatile int round = 0; round < 2; round = round + 1) {
        captured got = compared();
        CHECK(got.truncated == truncated);
        CHECK(round == 0 || got.kept + 3 >= got.depth);
    }
}
static void whole() { expect(false); }
static void cut() { expect(true); }

FRAME static void descend(int depth, void (*then)()) {
    volatile char room[200];
    room[0] = 0;
    depth ? descend(depth - 1, then) : then();
    CHECK(room[0] == 0);
}

// Memory with an unreadable page on either side.
static char *guarded(size_t size) {
    char *start = (char *)mmap(NULL, size + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(start != MAP_FAILED && mprotect(start + PAGE, size, PROT_READ | PROT_WRITE) == 0);
    return start + PAGE;
}

static void on_thread(void (*body)(), size_t size = 0, void *stack = NULL) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (size)
        CHECK(!(stack ? pthread_attr_setstack(&attributes, stack, size)
                      : pthread_attr_setstacksize(&attributes, size)));
    pthread_t thread;
    auto start = [](void *body) -> void * { return ((void (*)())body)(), nullptr; };
    CHECK(!pthread_create(&thread, &attributes, start, (void *)body) && !pthread_join(thread, NULL));
}

static void recursion() {
    for (int depth = 0; depth < 2 * (CAPACITY + 50); depth++)
        descend(CAPACITY + 50 - abs(depth - CAPACITY - 50), [] {
            captured got = compared();
            CHECK(!got.truncated || got.depth == CAPACITY);
        });
    descend(5000, cut);
    whole();
}

// Random paths through frames of every kind, which leave each other's words behind.
static unsigned state = 1;
static unsigned draw(unsigned limit) { return (state = state * 1103515245 + 12345) / 65536 % limit; }
static void wander(int depth);
static inline void use(void *memory) { __asm__ volatile("" ::"r"(memory) : "memory"); }

template <int twin> FRAME static void plain(int depth) {
    wander(depth);
    NO_TAIL_CALL;
}
template <int twin> FRAME static void growing(int depth) {
    for (int round = draw(2); round < 2; round++) {
        use(alloca(16 * draw(6)));
        wander(depth);
    }
}
FRAME static void realigned(int depth) {
    alignas(64) char block[64];
    use(block);
    use(alloca(16 * draw(6)));
    wander(depth);
    NO_TAIL_CALL;
}
FRAME static void saving(int depth) {
    __asm__ volatile("" ::: "rbx", "r12");
    wander(depth);
    NO_TAIL_CALL;
}
static bool is_stepping;
FRAME static void wander(int depth) {
    static void (*const kinds[])(int) = {plain<0>, plain<1>, growing<0>, growing<1>, saving, realigned};
    // No rule covers the few instructions in which the last kind keeps its frame in r10.
    if (depth)
        kinds[draw(LENGTH(kinds) - is_stepping)](depth - 1);
    else if (is_stepping)
        getppid();
    else
        CHECK(!compared().truncated);
}
static void paths() {
    for (int round = 0; round < 20000; round++)
        wander(draw(6));
}

// Two paths put `inner` at one place, and the second leaves the first's return address intact.
static char *meeting_place;
FRAME static void inner() {
    use(alloca((char *)__builtin_frame_address(0) - meeting_place));
    CHECK(!compared().truncated);
}
FRAME static void long_way() {
    char room[512];
    use(room);
    inner();
    NO_TAIL_CALL;
}
FRAME static void same_words() {
    meeting_place = (char *)__builtin_frame_address(0) - 2048;
    void (*volatile ways[])() = {long_way, inner};
    for (volatile int round = 0; round < 10; round = round + 1)
        ways[round % 2]();
}

static jmp_buf landing;
static void jumps() {
    for (volatile int depth = 0; depth < 50; depth = depth + 1) {
        if (!setjmp(landing))
            descend(depth * 7 % 20, [] { whole(), longjmp(landing, 1); });
        descend(depth % 5, whole);
    }
}

static void exceptions() {
    struct Cleanup {
        ~Cleanup() { whole(); }
    };
    for (int depth = 0; depth < 50; depth++)
        try {
            Cleanup outer;
            descend(depth, [] {
                Cleanup inner;
                throw 1;
            });
        } catch (int) {
            whole();
        }
}

static void handle(int number, void (*handler)(int), int flags) {
    struct sigaction action = {};
    action.sa_handler = handler;
    action.sa_flags = flags;
    CHECK(sigaction(number, &action, NULL) == 0);
}
static void signals() {
    char within[ROOM];
    for (char *place : (char *[]){NULL, guarded(ROOM), within}) {
        stack_t alternate = {place, place ? 0 : SS_DISABLE, ROOM};
        CHECK(sigaltstack(&alternate, NULL) == 0);
        handle(SIGUSR1, [](int) { descend(40, whole), raise(SIGUSR2); }, SA_ONSTACK);
        handle(SIGUSR2, [](int) { whole(); }, 0);
        for (int depth : (int[]){300, 0, 1, 100})
            descend(depth, [] { raise(SIGUSR1), whole(); });
    }
}

// The trap flag interrupts every instruction: prologues, epilogues and PLT stubs.
FRAME static void toggle_trap_flag() {
    __asm__ volatile("pushf; .cfi_adjust_cfa_offset 8; xorl $256, (%%rsp); popf; .cfi_adjust_cfa_offset -8" ::: "cc");
}
static void steps() {
    static volatile long count, complete;
    handle(SIGTRAP, [](int) { count = count + 1, complete = complete + !compared().truncated; }, 0);
    is_stepping = true;
    toggle_trap_flag();
    for (int round = 0; round < 50; round++)
        wander(4);
    toggle_trap_flag();
    CHECK(count > 5000 && complete == count);
}

static ucontext_t fiber[3], resumer;
static int current;
static void start_fiber(int index, char *stack, void (*body)()) {
    getcontext(&fiber[index]);
    fiber[index].uc_stack = {stack, 0, ROOM};
    fiber[index].uc_link = &resumer;
    makecontext(&fiber[index], body, 0);
}
static void resume() { CHECK(swapcontext(&resumer, &fiber[current]) == 0); }
static void fibers() {
    char within[ROOM];
    char *stacks[] = {guarded(ROOM), (char *)malloc(ROOM), within};
    for (int index = 0; index < 3; index++)
        start_fiber(index, stacks[index], [] {
            for (int depth = 0;; depth += 15)
                descend(depth, [] { cut(), swapcontext(&fiber[current], &resumer); });
        });
    for (int round = 0; round < 30; round++) {
        current = round % 3;
        round % 2 ? resume() : on_thread([] { whole(), resume(), whole(); });
        whole();
    }
    current = 0;
    resume();
    munmap(stacks[0], ROOM);
    whole();
}

static void generated() {
    // push rax; call rdi; pop rax; ret
    const unsigned char code[] = {0x50, 0xff, 0xd7, 0x58, 0xc3};
    char *page = guarded(PAGE);
    memcpy(page, code, sizeof code);
    CHECK(mprotect(page, PAGE, PROT_READ | PROT_EXEC) == 0);
    ((void (*)(void (*)()))page)([] { descend(3, cut); });
    whole();
    CHECK(!capture_has_build_id((uint64_t)page) && capture_has_build_id((uint64_t)generated));
}

// libgcc would fault in the rest, so these capture without it.
static void *scratch;
static captured last;
static int (*probe)(uintptr_t) = probe_page;
FRAME static void capture_alone() { last = capture(scratch, probe); }

FRAME static void with_saved_word(int index, uintptr_t value) {
    volatile uintptr_t *word = (uintptr_t *)__builtin_frame_address(0) + index;
    uintptr_t right = *word;
    *word = value;
    capture_alone();
    *word = right;
}
FRAME static void corrupt() {
    uintptr_t here = (uintptr_t)__builtin_frame_address(0), hole = (uintptr_t)guarded(PAGE) + PAGE;
    for (uintptr_t value : (uintptr_t[]){0, 8, hole, hole - 12, here - (7 << 20), 1ul << 47, -16ul, -1ul})
        for (int index = 0; index < 2; index++) {
            capture_alone();
            CHECK(!last.truncated);
            with_saved_word(index, value);
            CHECK(last.truncated && last.depth >= 3);
        }
}

static void refusal() {
    on_thread([] {
        probe = [](uintptr_t) { return -1; };
        descend(100, capture_alone);
        CHECK(last.truncated);
        probe = probe_page;
        descend(100, capture_alone);
        CHECK(!last.truncated && last.depth > 100);
        probe = [](uintptr_t) -> int { abort(); };
        descend(90, capture_alone);
        CHECK(!last.truncated);
    });
    if (gettid() == getpid()) { // The main thread needs no probe at all.
        descend(400, capture_alone);
        CHECK(!last.truncated);
    }
}

// The first capture of its scratch, with no rule known, on a painted stack.
static void stack_use() {
    static char *before;
    char *stack = (char *)memset(guarded(ROOM), 0x55, ROOM), *lowest = stack;
    capture_forget_rules();
    start_fiber(0, stack, [] { before = (char *)__builtin_frame_address(0), descend(0, capture_alone); });
    resume();
    while (*lowest == 0x55)
        lowest++;
    long used = before - 200 - lowest;
    say("%ld", used);
    CHECK(last.depth >= 3 && used <= 1200);
}

static void reload() {
    void *place = NULL;
    for (const char *name : (const char *[]){"./small.so", "./large.so", "./small.so"}) {
        void *library = dlopen(name, RTLD_NOW);
        auto enter = (int (*)(int (*)()))dlsym(library, "enter");
        CHECK(enter && (!place || place == (void *)enter));
        place = (void *)enter;
        enter([] { return whole(), 0; });
        CHECK(dlclose(library) == 0);
        capture_forget_rules();
        CHECK(compared().kept == 0);
    }
}

static void threads() {
    on_thread([] { descend(10, whole); }, PTHREAD_STACK_MIN);
    on_thread([] { descend(150, whole); }, ROOM, guarded(ROOM));
    on_thread([] { descend(150, whole); }, ROOM, malloc(ROOM));
    on_thread([] {
        whole();
        pid_t child = fork();
        if (child == 0)
            descend(300, whole), _exit(0);
        reap(child);
    });
    on_thread([] { use(alloca(20 << 20)), whole(); }, 32 << 20);
}

int main(int, char **argv) {
    const struct {
        const char *name;
        void (*run)();
    } shapes[] = {
        {"recursion", recursion}, {"paths", paths}, {"same-words", same_words}, {"jumps", jumps},
        {"exceptions", exceptions}, {"signals", signals}, {"steps", steps}, {"fibers", fibers},
        {"generated", generated}, {"corrupt", corrupt}, {"refusal", refusal},
        {"stack-use", stack_use}, {"reload", reload}, {"threads", threads},
    };
    scratch = guarded((capture_size() + PAGE) / PAGE * PAGE);
    for (auto shape : shapes)
        if (!strcmp(argv[1], shape.name))
            return argv[2] ? on_thread(shape.run) : shape.run(), 0;
    return 2;
}
