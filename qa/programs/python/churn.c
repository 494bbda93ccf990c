/* A library whose one function allocates for ever, and that keeps the process alive after finalization. */
#include <stdlib.h>
#include <unistd.h>

void churn(void) {
    for (;;)
        free(malloc(300));
}

__attribute__((destructor)) static void linger(void) { usleep(20000); }
