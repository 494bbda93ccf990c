/* Looks like a version of CPython that does not exist yet. Its functions must not be called. */
#include <stdlib.h>

const unsigned long Py_Version = 0x036300f0;
char PyCode_Type[512];

void PyGILState_GetThisThreadState(void) { abort(); }
void Py_IsFinalizing(void) { abort(); }

int main(void) { return free(malloc(1000)), 0; }
