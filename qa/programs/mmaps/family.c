/* The awkward ways to make threads and processes, and to be confined. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "../check.h"

static void *map(size_t size) {
    void *block = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(block != MAP_FAILED);
    return block;
}

static void confine(int number, unsigned verdict) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, number, 0, 1),
        BPF_STMT(BPF_RET, verdict),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){LENGTH(steps), steps}) == 0);
}

static void *become(void *words) {
    CHECK(execvp(*(char **)words, words) == 0);
    return NULL;
}

int main(int argc, char **argv) {
    CHECK(argc > 1);
    if (!strcmp(argv[1], "deny-ptrace") || !strcmp(argv[1], "deny-seccomp")) {
        confine(argv[1][5] == 'p' ? SYS_ptrace : SYS_seccomp, SECCOMP_RET_ERRNO | EPERM);
        become(argv + 2);
    }
    if (!strcmp(argv[1], "daemon")) {
        /* It waits for the file "go", maps, and leaves the file "done". */
        CHECK(daemon(1, 0) == 0);
        alarm(300);
        while (access("go", F_OK))
            usleep(10000);
        CHECK(munmap(map(1), 1) == 0 && fopen("done", "w"));
        return 0;
    }

    CHECK(madvise(map(1 << 20), 1 << 20, MADV_DONTFORK) == 0);
    pid_t child = fork();
    if (child == 0)
        _exit(!map(1001));
    reap(child);
    if ((child = vfork()) == 0)
        _exit(!map(1002));
    reap(child);
    if ((child = syscall(SYS_clone, CLONE_UNTRACED | SIGCHLD, 0, 0, 0, 0)) == 0)
        _exit(!map(1003));
    reap(child);

    confine(SYS_getppid, SECCOMP_RET_TRACE);
    CHECK(syscall(SYS_getppid) == -1 && errno == ENOSYS);

    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, become, argv + 1) == 0);
    pause();
}
