// Leaves three of something for each module to count.
#include <fcntl.h>
#include <glib-object.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#include <QObject>

int main() {
    static char from[1000003];
    for (int i = 0; i < 3; i++) {
        memcpy(malloc(sizeof from), from, sizeof from);
        fopen("/dev/null", "r");
        mmap(nullptr, 4096, PROT_READ, MAP_PRIVATE, open("/proc/self/exe", O_RDONLY), 0);
        int segment = shmget(IPC_PRIVATE, 4096, 0600);
        shmat(segment, nullptr, 0);
        shmctl(segment, IPC_RMID, nullptr);
        g_object_new(G_TYPE_OBJECT, nullptr);
    }
    // Qt adds one for the thread.
    new QObject;
    new QObject;
    _exit(0);
}
