/* Opens and closes streams in every way that libc offers, in steps. */
#include <fcntl.h>
#include <mntent.h>
#include <wchar.h>

#include "changes.h"

int main(void) {
    FILE *stream;
    char buffer[16], *text;
    wchar_t *wide;
    size_t length;
    begin();

#define WITH_FD(open, close)                          \
    STEP(stream = open, STREAMS(1, 0) FDS(1, 0)); \
    STEP(close(stream) >= 0, STREAMS(0, 1) FDS(0, 1))
    WITH_FD(fopen("/dev/null", "r"), fclose);
    WITH_FD(fopen64("/dev/null", "w"), fclose);
    WITH_FD(tmpfile(), fclose);
    WITH_FD(tmpfile64(), fclose);
    WITH_FD(fdopen(dup(1), "w"), fclose);
    WITH_FD(popen("exit 0", "r"), pclose);
    WITH_FD(setmntent("/proc/mounts", "r"), endmntent);

#define WITHOUT_FD(open)                \
    STEP(stream = open, STREAMS(1, 0)); \
    STEP(fclose(stream) == 0, STREAMS(0, 1))
    WITHOUT_FD(fmemopen(buffer, sizeof buffer, "w"));
    WITHOUT_FD(open_memstream(&text, &length));
    WITHOUT_FD(open_wmemstream(&wide, &length));
    WITHOUT_FD(fopencookie(NULL, "r", (cookie_io_functions_t){0}));

    STEP(stream = fopen("/dev/null", "r"), STREAMS(1, 0) FDS(1, 0));
    STEP(freopen("/dev/full", "w", stream), STREAMS(1, 1) FDS(1, 1));
    STEP(freopen64("/dev/full", "w", stream), STREAMS(1, 1) FDS(1, 1));
    /* The flush fails, and the stream is closed all the same. */
    STEP(fputs("x", stream) >= 0 && fclose(stream) == EOF && errno == ENOSPC,
         STREAMS(0, 1) FDS(0, 1) " file.fp.fail.count=*");

    STEP(!fopen("absent", "r") && errno == ENOENT, "file.fp.fail.count=1 file.fd.fail.count=*");
    STEP(!fdopen(777, "r") && errno == EBADF, "file.fp.fail.count=1");
    /* A failed freopen has closed the old file. */
    STEP(stream = fopen("/dev/null", "r"), STREAMS(1, 0) FDS(1, 0));
    STEP(!freopen("absent", "r", stream),
         STREAMS(0, 1) FDS(0, 1) " file.fp.fail.count=1 file.fd.fail.count=*");

    /* glibc's fcloseall only flushes: the descriptor stays open. */
    STEP(stream = fopen("/dev/null", "r"), STREAMS(1, 0) FDS(1, 0));
    STEP(fcloseall() == 0, "file.fp.free.count=*");
    end();
}
