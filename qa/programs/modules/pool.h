/* A small library for generated modules to wrap. */
int pool_take(void **block, int size);
void pool_give(void *block);
