/* odd_fs fallocate|mmap|flock COMMAND...: runs a command as if its file systems lacked
 * preallocation, shared mappings or locks. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "../check.h"

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))

int main(int argc, char **argv) {
    int maps = !strcmp(argv[1], "mmap"), locks = !strcmp(argv[1], "flock");
    int call = maps ? SYS_mmap : locks ? SYS_flock : SYS_fallocate;
    struct sock_filter rules[] = {
        LOAD(nr),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 4),
        LOAD(args[3]),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, MAP_SHARED | MAP_ANONYMOUS),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, MAP_SHARED, 0, maps),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (maps ? ENODEV : locks ? ENOLCK : EOPNOTSUPP)),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){LENGTH(rules), rules}) == 0);
    CHECK(execvp(argv[2], argv + 2) == 0);
}
