/* Gives up root, says "ready" and waits for its input to end. With a file, it first takes that
 * file's lock, as an agent would, and does not map it. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc > 1 && flock(open(argv[1], O_WRONLY), LOCK_EX) != 0) return 1;
    if (setgid(65534) != 0 || setuid(65534) != 0) return 2;
    puts("ready");
    fflush(stdout);
    while (getchar() != EOF) {}
}
