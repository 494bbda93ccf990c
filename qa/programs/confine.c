/* confine COMMAND...: runs a command as systemd would under SystemCallFilter=, with death for
 * any call that "allowed.h" does not list, and under MemoryDenyWriteExecute=. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "check.h"

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define UNLESS(value, skip) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, skip)
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define ALLOW(number) UNLESS(number, 1), RETURN(SECCOMP_RET_ALLOW),
#define REFUSE(number, protection)                                                             \
    LOAD(nr), UNLESS(number, 4), LOAD(args[2]), BPF_STMT(BPF_ALU | BPF_AND | BPF_K, protection), \
        UNLESS(protection, 1), RETURN(SECCOMP_RET_ERRNO | EPERM)

static struct sock_filter rules[] = {
    REFUSE(SYS_mmap, PROT_WRITE | PROT_EXEC),
    REFUSE(SYS_mprotect, PROT_EXEC),
    LOAD(nr),
#include "allowed.h"
    RETURN(SECCOMP_RET_KILL_PROCESS),
};

int main(int argc, char **argv) {
    struct sock_fprog filter = {LENGTH(rules), rules};
    CHECK(argc > 1 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter, 0, 0) == 0);
    CHECK(execvp(argv[1], argv + 1) == 0);
}
