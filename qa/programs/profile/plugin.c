/* A library for busy.c to spend time in. */
void plugin_loop(void)
{
    for (volatile int i = 0; i < 200000; i++) {}
}
