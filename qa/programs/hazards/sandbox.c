/* sandbox launch|count|vfork: works under a filter that kills for flock and mlock, which the agent
 * calls and the program does not. */
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <spawn.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/syscall.h>

#include "../check.h"

static void confine(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mlock, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mlock2, 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_flock, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {LENGTH(rules), rules};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter, 0, 0) == 0);
}

static void spawn(char *program) {
    pid_t child;
    CHECK(posix_spawnp(&child, program, NULL, NULL, (char *[]){program, NULL}, environ) == 0);
    reap(child);
}

static void launch(void) {
    confine();
    for (int variables = 0; variables < 520; variables++) {
        char name[16];
        sprintf(name, "V%d", variables);
        CHECK(setenv(name, "1", 1) == 0);
        if (variables == 0 || variables > 380)
            spawn("true");
    }
    for (int is_at = 0; is_at < 2; is_at++) {
        char *words[] = {"/bin/true", NULL};
        pid_t child = fork();
        if (child == 0 && is_at)
            _exit(syscall(SYS_execveat, AT_FDCWD, *words, words, environ, 0));
        if (child == 0)
            _exit(syscall(SYS_execve, *words, words, environ));
        reap(child);
    }
    CHECK(system("grep -q libanl /proc/$$/maps") == 0);
    CHECK(pclose(popen("true", "r")) == 0);
    CHECK(execl("/proc/self/exe", "sandbox", "lock", NULL) == 0);
}

static void count(void) {
    static void *pages[2000];
    int fds[10];
    confine();
    for (size_t i = 0; i < LENGTH(fds); i++)
        fds[i] = open("/dev/null", O_RDONLY);
    pid_t child = vfork();
    if (child == 0) {
        for (size_t i = 0; i < LENGTH(fds); i++)
            close(fds[i]);
        _exit(0);
    }
    reap(child);
    CHECK(shmctl(shmget(IPC_PRIVATE, 4096, 0600), IPC_RMID, NULL) == 0);
    for (size_t i = 0; i < LENGTH(pages); i++)
        pages[i] = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (size_t i = 0; i < LENGTH(pages); i++)
        CHECK(munmap(pages[i], 4096) == 0);
}

static void confine_a_vfork_child(void) {
    pid_t child = vfork();
    if (child == 0) {
        confine();
        execlp("true", "true", NULL);
        _exit(1);
    }
    reap(child);
    spawn("echo");
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    if (!strcmp(argv[1], "lock"))
        return mlockall(MCL_CURRENT) != 0 && errno != ENOMEM;
    (!strcmp(argv[1], "launch") ? launch : !strcmp(argv[1], "count") ? count : confine_a_vfork_child)();
}
