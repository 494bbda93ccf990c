/* Takes System V segments through each way of ending, in steps. */
#include <sys/mman.h>
#include <sys/shm.h>

#include "changes.h"

#define CHANGE(resource, stage) " shmsysv." #resource "." #stage ".count=1 shmsysv." #resource "." #stage ".bytes=8192"
#define CREATED CHANGE(segment, alloc)
#define DESTROYED CHANGE(segment, free)
#define ATTACHED CHANGE(address, alloc)
#define DETACHED CHANGE(address, free)

enum { SIZE = 8192 };

static int create(key_t key) { return shmget(key, SIZE, IPC_CREAT | 0600); }
static int remove_segment(int id) { return shmctl(id, IPC_RMID, NULL); }

static void *attach(int id) {
    void *address = shmat(id, NULL, 0);
    return address == (void *)-1 ? NULL : address;
}

static void removed_by_a_child(int id) {
    pid_t child = fork();
    if (child == 0)
        _exit(remove_segment(id));
    reap(child);
}

int main(void) {
    int id;
    void *first, *second;
    key_t key = 0x71000000 + getpid();
    begin();

    STEP((id = create(key)) >= 0, CREATED);
    STEP(create(key) == id && shmget(key, 0, 0) == id, "");
    STEP(first = attach(id), ATTACHED);
    STEP(shmdt(first) == 0, DETACHED);
    STEP(remove_segment(id) == 0, DESTROYED);

    /* A removed segment lasts until its last attachment ends. */
    STEP((id = create(IPC_PRIVATE)) >= 0, CREATED);
    STEP(first = attach(id), ATTACHED);
    STEP(second = attach(id), ATTACHED);
    STEP(remove_segment(id) == 0, "");
    STEP(shmdt(first) == 0, DETACHED);
    STEP(shmdt(second) == 0, DETACHED DESTROYED);

    STEP((id = create(IPC_PRIVATE)) >= 0, CREATED);
    STEP(first = attach(id), ATTACHED);
    STEP(remove_segment(id) == 0, "");
    STEP(munmap(first, SIZE) == 0, DETACHED DESTROYED);

    STEP(shmget(IPC_PRIVATE, 0, IPC_CREAT | 0600) == -1 && errno == EINVAL, "shmsysv.segment.fail.count=1");
    STEP(!attach(id) && errno == EINVAL, "shmsysv.address.fail.count=1");
    STEP(shmdt(first) == -1 && errno == EINVAL, "shmsysv.address.fail.count=1");
    STEP(remove_segment(id) == -1 && errno == EINVAL, "shmsysv.segment.fail.count=1");

    /* Only the kernel can tell a reader of this end. */
    STEP((id = create(IPC_PRIVATE)) >= 0, CREATED);
    removed_by_a_child(id);
    step("removal by another process", DESTROYED);
    end();
}
