/* Ends in the way that its argument names.
 *
 *   crowd N    N children each hold a little, one after another, and are killed
 *   worker N   fills N MiB, and forks a child that is killed
 *   clockless  forks children in a sandbox that has no clock
 *   burst N    says "ready", reads a line, fills N MiB as fast as it can, and is killed */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "check.h"

static void *volatile sink;

__attribute__((noipa)) static void load_batch(void) {
    sink = memset(malloc(1 << 16), 1, 1 << 16); /* load_batch */
}

static int end_twin(void *unused) { _exit(0); }

int main(int argc, char **argv) {
    char *words[] = {"/bin/true", NULL};
    long count = argc > 2 ? atol(argv[2]) : 0;
    pid_t child;
#define WAY(name) if (!strcmp(argv[1], name))
    WAY("return") return 0;
    WAY("_exit") _exit(0);
    WAY("_Exit") _Exit(0);
    WAY("quick_exit") quick_exit(0);
    WAY("exit_group") syscall(SYS_exit_group, 0);
    WAY("pthread_exit") pthread_exit(NULL);
    WAY("exec") execv(*words, words);
    WAY("execl") execl(*words, *words, NULL);
    WAY("raw-exec") syscall(SYS_execve, *words, words, environ);
    WAY("daemon") return daemon(1, 1);
    WAY("abort") abort();
    WAY("term") raise(SIGTERM);
    WAY("inline-exit") __asm__ volatile("syscall" : : "a"(SYS_exit_group), "D"(0));
    WAY("failed-exec") execv("/none", words);
    WAY("spawn") CHECK(!posix_spawn(&child, *words, NULL, NULL, words, environ) && wait(NULL) > 0);
    WAY("vfork-exec") reap((child = vfork()) ? child : execv(*words, words));
    WAY("vfork-exit") {
        if (!(child = vfork()))
            _exit(0);
        reap(child);
    }
    WAY("twin") {
        static char stack[1 << 18];
        reap(clone(end_twin, stack + sizeof stack, CLONE_VM | CLONE_FILES | CLONE_VFORK | SIGCHLD, NULL));
    }
    WAY("crowd") {
        while (count-- > 0) {
            if (!fork())
                load_batch(), raise(SIGKILL);
            wait(NULL);
        }
        return 0;
    }
    WAY("worker") {
        for (long i = 0; i < 16 * count; i++)
            load_batch();
        if (fork())
            return wait(NULL) < 0;
    }
    WAY("clockless") {
        struct sock_filter rules[] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clock_gettime, 0, 1),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        };
        struct sock_fprog filter = {LENGTH(rules), rules};
        CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
        for (int i = 0; i < 100; i++) {
            if (!(child = fork()))
                load_batch(), _exit(0);
            reap(child);
        }
        return 0;
    }
    WAY("burst") {
        checkpoint("ready");
        for (long i = 0; i < 16 * count; i++)
            load_batch();
    }
    raise(SIGKILL);
}
