/* With -DLIBRARY, refuses each form of exec that takes no environment. Else tries them all. */
#include "../check.h"

#ifdef LIBRARY
#define REFUSE(name, ...) \
    int name(const char *path, __VA_ARGS__) { return say(#name " %s", path), errno = EACCES, -1; }
REFUSE(execv, char *const words[])
REFUSE(execvp, char *const words[])
REFUSE(execl, const char *first, ...)
REFUSE(execlp, const char *first, ...)
REFUSE(execle, const char *first, ...)
#else
int main(void) {
    char *words[] = {"/bin/false", NULL};
    execv(*words, words);
    execvp(*words, words);
    execl(*words, *words, NULL);
    execlp(*words, *words, NULL);
    execle(*words, *words, NULL, environ);
    CHECK(errno == EACCES);
}
#endif
