/* Makes and ends descriptors in every way that libc offers, in steps. */
#include <dirent.h>
#include <fcntl.h>
#include <pty.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/timerfd.h>
#include <sys/un.h>

#include "changes.h"

/* From glibc 2.36 on. */
__attribute__((weak)) int pidfd_open(pid_t, unsigned);

static char *pattern(const char *suffix) {
    static char name[32];
    return strcat(strcpy(name, "tempXXXXXX"), suffix);
}

static void files(void) {
    MAKES_FD(open("/dev/null", O_RDONLY));
    MAKES_FD(open64("/dev/null", O_RDONLY));
    MAKES_FD(openat(AT_FDCWD, ".", O_PATH));
    MAKES_FD(openat64(AT_FDCWD, ".", O_DIRECTORY));
    MAKES_FD(creat("made", 0600));
    MAKES_FD(creat64("made", 0600));
    MAKES_FD(open("with-mode", O_CREAT | O_WRONLY, 0500));
    struct stat status;
    CHECK(stat("with-mode", &status) == 0 && (status.st_mode & 0777) == 0500);
    MAKES_FD(mkstemp(pattern("")));
    MAKES_FD(mkstemp64(pattern("")));
    MAKES_FD(mkostemp(pattern(""), O_CLOEXEC));
    MAKES_FD(mkostemp64(pattern(""), O_CLOEXEC));
    MAKES_FD(mkstemps(pattern(".c"), 2));
    MAKES_FD(mkstemps64(pattern(".c"), 2));
    MAKES_FD(mkostemps(pattern(".c"), 2, O_CLOEXEC));
    MAKES_FD(mkostemps64(pattern(".c"), 2, O_CLOEXEC));

    DIR *directory;
    STEP(directory = opendir("."), FDS(1, 0));
    STEP(closedir(directory) == 0, FDS(0, 1));
    STEP(directory = fdopendir(open(".", O_DIRECTORY)), FDS(1, 0));
    STEP(closedir(directory) == 0, FDS(0, 1));
}

static void kernel_objects(void) {
    sigset_t none;
    sigemptyset(&none);
    MAKES_FD(epoll_create(1));
    MAKES_FD(epoll_create1(EPOLL_CLOEXEC));
    MAKES_FD(eventfd(0, 0));
    MAKES_FD(timerfd_create(CLOCK_MONOTONIC, 0));
    MAKES_FD(inotify_init());
    MAKES_FD(inotify_init1(IN_NONBLOCK));
    MAKES_FD(memfd_create("scratch", 0));
    int fd, other;
    STEP((fd = signalfd(-1, &none, 0)) >= 0, FDS(1, 0));
    STEP(signalfd(fd, &none, 0) == fd, "");
    STEP(close(fd) == 0, FDS(0, 1));
    if (pidfd_open)
        MAKES_FD(pidfd_open(getpid(), 0));
    MAKES_FD(posix_openpt(O_RDWR | O_NOCTTY));
    MAKES_FD(getpt());
    STEP(openpty(&fd, &other, NULL, NULL, NULL) == 0, FDS(2, 0));
    STEP(close(fd) == 0 && close(other) == 0, FDS(0, 2));
}

static void copies(void) {
    MAKES_FD(dup(0));
    MAKES_FD(dup2(0, 50));
    MAKES_FD(dup3(0, 900, O_CLOEXEC));
    MAKES_FD(fcntl(0, F_DUPFD, 60));
    MAKES_FD(fcntl64(0, F_DUPFD_CLOEXEC, 60));
    STEP(fcntl(1, F_GETFL) > 0 && dup2(1, 1) == 1, "");
    STEP(dup2(0, 50) == 50 && dup2(0, 51) == 51 && dup2(0, 53) == 53, FDS(3, 0));
    STEP(dup2(1, 50) == 50, FDS(1, 1));
    STEP(dup3(1, 51, 0) == 51, FDS(1, 1));
    STEP(close_range(50, 60, CLOSE_RANGE_CLOEXEC) == 0, "");
    STEP(close_range(51, ~0u, 0) == 0, FDS(0, 2));
    closefrom(40);
    step("closefrom", FDS(0, 1));

    int ends[2];
    STEP(pipe(ends) == 0, FDS(2, 0));
    STEP(close(ends[0]) == 0 && close(ends[1]) == 0, FDS(0, 2));
    STEP(pipe2(ends, O_CLOEXEC) == 0, FDS(2, 0));
    STEP(close(ends[0]) == 0 && close(ends[1]) == 0, FDS(0, 2));
}

/* Sends three descriptors over `pair`, and prepares a message to receive them in. */
static struct msghdr send_three(int pair[2]) {
    static char byte;
    static struct iovec data = {&byte, 1};
    static _Alignas(struct cmsghdr) char control[CMSG_SPACE(3 * sizeof(int))];
    struct msghdr message = {
        .msg_iov = &data, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    *header = (struct cmsghdr){CMSG_LEN(3 * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(header), (int[]){0, 1, 2}, 3 * sizeof(int));
    CHECK(sendmsg(pair[0], &message, 0) == 1);
    return message;
}

static void sockets(void) {
    struct sockaddr_un name = {AF_UNIX, "socket"};
    int server, pair[2];
    STEP((server = socket(AF_UNIX, SOCK_STREAM, 0)) >= 0, FDS(1, 0));
    CHECK(bind(server, (void *)&name, sizeof name) == 0 && listen(server, 2) == 0);
    for (int i = 0; i < 2; i++)
        STEP(connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&name, sizeof name) == 0, FDS(1, 0));
    MAKES_FD(accept(server, NULL, NULL));
    MAKES_FD(accept4(server, NULL, NULL, SOCK_CLOEXEC));

    STEP(socketpair(AF_UNIX, SOCK_DGRAM, 0, pair) == 0, FDS(2, 0));
    struct msghdr message = send_three(pair);
    STEP(recvmsg(pair[1], &message, 0) == 1, FDS(3, 0));
    struct mmsghdr batch = {send_three(pair)};
    STEP(recvmmsg(pair[1], &batch, 1, 0, NULL) == 1, FDS(3, 0));
    message = send_three(pair);
    message.msg_controllen = CMSG_LEN(sizeof(int));
    STEP(recvmsg(pair[1], &message, 0) == 1 && message.msg_flags & MSG_CTRUNC, FDS(1, 0));
}

static void failures(void) {
    const char *failure = "file.fd.fail.count=1";
    STEP(open("absent", O_RDONLY) == -1 && errno == ENOENT, failure);
    STEP(!opendir("absent") && errno == ENOENT, failure);
    STEP(dup(777) == -1 && errno == EBADF, failure);
    STEP(dup2(777, 1) == -1 && errno == EBADF, failure);
    STEP(socket(-1, 0, 0) == -1 && errno == EAFNOSUPPORT, failure);
    STEP(accept(0, NULL, NULL) == -1 && errno == ENOTSOCK, failure);
    STEP(close(777) == -1 && errno == EBADF, failure);
}

int main(void) {
    /* The steps that close ranges must find only their own descriptors. */
    closefrom(3);
    begin();
    files();
    kernel_objects();
    copies();
    sockets();
    failures();
    end();
}
