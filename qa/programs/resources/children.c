/* What children do with descriptors, in steps that must leave the parent's counts alone. */
#include <fcntl.h>
#include <spawn.h>

#include "changes.h"

static void rearrange(void) {
    CHECK(open("/dev/null", O_RDONLY) >= 0 && dup2(0, 30) == 30 && close(20) == 0);
    closefrom(3);
    execl("/bin/true", "true", NULL);
    _exit(1);
}

int main(void) {
    CHECK(dup2(0, 20) == 20);
    begin();
    pid_t child = vfork();
    if (child == 0)
        rearrange();
    reap(child);
    idle_step("vfork");

    if ((child = fork()) == 0)
        rearrange();
    reap(child);
    idle_step("fork");

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, 20, "/dev/null", O_RDONLY, 0);
    CHECK(posix_spawn(&child, "/bin/true", &actions, NULL, (char *[]){"true", NULL}, environ) == 0);
    reap(child);
    idle_step("posix_spawn");

    STEP(system("exec 2<&-") == 0, "");
    STEP(close(20) == 0, FDS(0, 1));
    end();
}
