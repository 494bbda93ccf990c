/* Shows which versions of fmemopen and posix_spawn it gets. -DOLD links it as in 2010. */
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>

#ifdef OLD
__asm__(".symver fmemopen,fmemopen@GLIBC_2.2.5");
__asm__(".symver posix_spawn,posix_spawn@GLIBC_2.2.5");
#endif

extern char **environ;

int main(void) {
    char text[8] = "abc";
    FILE *stream = fmemopen(text, sizeof text, "ab");
    fseek(stream, 0, SEEK_END);

    pid_t child;
    char *script[] = {"./script", NULL};
    int error = posix_spawn(&child, script[0], NULL, NULL, script, environ);
    if (error == 0)
        waitpid(child, NULL, 0);
    printf("end %ld, spawn %d\n", ftell(stream), error);
}
