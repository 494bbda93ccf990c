/* busy WHERE MILLISECONDS: spends that much processor time in a known place.
 * With a third argument it prints "ready" and waits for a line first, and prints "done" last. */
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static long milliseconds;
static pthread_barrier_t go;
static char buffer[1 << 16];

/* The last processor time that the calling thread is to spend, and whether it has. */
static __thread long until;

static long spent(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

#define FOR_THE_TIME for (until = spent() + milliseconds; spent() < until;)

__attribute__((noipa)) static void own_loop(void)
{
    FOR_THE_TIME for (volatile int i = 0; i < 200000; i++) {}
}

static void *thread(void *unused)
{
    pthread_barrier_wait(&go);
    own_loop();
    return unused;
}

static void kernel(void)
{
    int zero = open("/dev/zero", O_RDONLY);
    FOR_THE_TIME if (getrandom(buffer, 4096, 0) < 0 || read(zero, buffer, sizeof buffer) < 0) exit(1);
}

static void library(void)
{
    FOR_THE_TIME for (int i = 0; i < 1000; i++) {
        snprintf(buffer, 64, "%.17g", i / 7.0);
        strtod(buffer, NULL);
    }
}

/* Each library is likely to get the addresses of the one before. */
static void plugin(const char *path)
{
    void *handle = dlopen(path, RTLD_NOW);
    if (!handle) exit(1);
    void (*spin)(void) = (void (*)(void))dlsym(handle, "plugin_loop");
    FOR_THE_TIME spin();
    dlclose(handle);
}

static void anonymous(void)
{
    /* mov ecx, 0x100000; again: dec ecx; jnz again; ret */
    static const char code[] = "\xb9\x00\x00\x10\x00\xff\xc9\x75\xfc\xc3";
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, code, sizeof code);
    mprotect(page, 4096, PROT_READ | PROT_EXEC);
    FOR_THE_TIME ((void (*)(void))page)();
}

static void bpf(void)
{
    static struct bpf_insn code[1000];
    for (int i = 0; i < 999; i++)
        code[i] = (struct bpf_insn){.code = BPF_ALU64 | (i ? BPF_MUL : BPF_MOV), .imm = 3};
    code[999].code = BPF_JMP | BPF_EXIT;
    static union bpf_attr load = {.prog_type = BPF_PROG_TYPE_SOCKET_FILTER, .insn_cnt = 1000,
                                  .prog_name = "cube"}, run;
    load.insns = (size_t)code;
    load.license = (size_t) "Dual MIT/GPL";
    run.test.prog_fd = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
    run.test.repeat = 1000;
    FOR_THE_TIME {
        run.test.data_in = (size_t)buffer;
        run.test.data_size_in = 64;
        run.test.data_size_out = 0;
        if (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof run) < 0) perror("bpf"), exit(1);
    }
}

int main(int argc, char **argv)
{
    const char *where = argv[1];
    milliseconds = atol(argv[2]);
    pthread_t early, late;
    int threads = !strcmp(where, "threads");
    pthread_barrier_init(&go, NULL, 2);
    if (threads) pthread_create(&early, NULL, thread, NULL);
    if (argc > 3) puts("ready"), fflush(stdout), getchar();

    if (threads) {
        pthread_create(&late, NULL, thread, NULL);
        pthread_join(early, NULL);
        pthread_join(late, NULL);
    }
    if (!strcmp(where, "own")) own_loop();
    if (!strcmp(where, "kernel")) kernel();
    if (!strcmp(where, "library")) library();
    if (!strcmp(where, "plugins")) plugin("./first.so"), plugin("./second.so"), anonymous();
    if (!strcmp(where, "bpf")) bpf();
    if (argc > 3) puts("done");
}
