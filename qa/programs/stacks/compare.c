/* A preloaded library that captures the stack at every malloc and holds it against libgcc's.
 * A difference ends the process. At exit it prints its counts on standard error. */
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unwind.h>

#include "compare.h"

void *__libc_malloc(size_t size);

struct thread {
    uint64_t previous[CAPACITY], expected[CAPACITY];
    size_t previous_depth, expected_depth;
    bool saw_entry;
    _Alignas(16) char stack[];
};

static __thread __attribute__((tls_model("initial-exec"))) struct thread *self;
static __thread __attribute__((tls_model("initial-exec"))) bool busy;
static _Atomic long stacks, whole, frames, kept;

int probe_page(uintptr_t page) {
    int saved = errno;
    bool readable = syscall(SYS_rt_sigprocmask, -1, page, NULL, 8) < 0 && errno == EINVAL;
    errno = saved;
    return readable;
}

static _Unwind_Reason_Code note_frame(struct _Unwind_Context *context, void *unused) {
    int interrupted;
    uint64_t address = _Unwind_GetIPInfo(context, &interrupted);
    self->saw_entry = address == 0;
    /* Our stack spends one of its places on the frame of `capture`. */
    if (address == 0 || self->expected_depth == CAPACITY - 1)
        return _URC_END_OF_STACK;
    self->expected[self->expected_depth++] = address - !interrupted;
    return _URC_NO_REASON;
}

static void differ(struct captured got, const char *what) {
    busy = true;
    dprintf(2, "stack %ld differs in its %s\nours:", stacks, what);
    for (size_t i = got.depth - 1; i-- > 0;)
        dprintf(2, " %lx", got.addresses[i]);
    dprintf(2, "\nlibgcc's:");
    for (size_t i = 0; i < self->expected_depth; i++)
        dprintf(2, " %lx", self->expected[i]);
    _exit(1);
}

FRAME struct captured compared(void) {
    if (!self) {
        size_t size = sizeof *self + capture_size();
        self = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(self != MAP_FAILED);
    }
    struct captured got = capture(self->stack, probe_page);
    self->expected_depth = 0;
    _Unwind_Backtrace(note_frame, NULL);

    if (got.depth != self->expected_depth + 1)
        differ(got, "depth");
    /* The two calls above are at different places in this function. */
    for (size_t i = 1; i < self->expected_depth; i++)
        if (got.addresses[got.depth - 2 - i] != self->expected[i])
            differ(got, "addresses");
    if (self->saw_entry && got.truncated)
        differ(got, "end");
    if (got.kept > got.depth || got.kept > self->previous_depth ||
        memcmp(self->previous, got.addresses, got.kept * 8))
        differ(got, "kept frames");
    memcpy(self->previous, got.addresses, got.depth * 8);
    self->previous_depth = got.depth;

    stacks++;
    whole += !got.truncated;
    frames += got.depth;
    kept += got.kept;
    return got;
}

void *malloc(size_t size) {
    if (!busy) {
        busy = true;
        compared();
        busy = false;
    }
    return __libc_malloc(size);
}

__attribute__((destructor)) static void print_counts(void) {
    dprintf(2, "compared %ld %ld %ld %ld\n", stacks, whole, frames, kept);
}
