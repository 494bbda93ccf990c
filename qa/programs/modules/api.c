/* rtrace.h, in C89 that is also C++. It leaks 2 of 3 handles, and prints what the calls give. */
#include <errno.h>
#include <pthread.h>
#include <rtrace.h>
#include <stdio.h>

static void *other_mask(void *mask) {
    *(uint32_t *)mask = rtrace_context_mask();
    return NULL;
}

int main(void) {
    int handle, shared, sent, take, error;
    uint32_t first, second, both, other, after;
    struct rtrace_arg args[3];
    pthread_t thread;

    errno = EDOM;
    handle = rtrace_resource("handle", "handles", RTRACE_SIZED);
    shared = rtrace_resource("shared", "shared things", RTRACE_REFCOUNTED);
    sent = rtrace_resource("sent", "messages", RTRACE_SIZED | RTRACE_FLOW);
    take = rtrace_function("take");
    args[0] = rtrace_arg_int("number", -1);
    args[1] = rtrace_arg_hex("flags", 2);
    args[2] = rtrace_arg_string("name", "third");
    rtrace_acquire(handle, 0, 100);
    rtrace_acquire(handle, 1, 20);
    rtrace_acquire_with(handle, take, 2, 3, args, 3);
    rtrace_release(handle, 1);
    rtrace_release(handle, 99);
    rtrace_fail(handle, take, 5, ENOMEM);
    rtrace_acquire(shared, 7, 0);
    rtrace_acquire(shared, 7, 0);
    rtrace_ref(shared, take, 7);
    rtrace_unref(shared, take, 7);
    rtrace_release_with(shared, take, 7, args, 1);
    rtrace_acquire(sent, 0, 4);
    rtrace_acquire(sent, 0, 5);
    rtrace_acquire(rtrace_resource("not a name", "", 0), 1, 1);

    first = rtrace_context_create("first");
    second = rtrace_context_create("second");
    rtrace_context_enter(first);
    rtrace_context_enter(rtrace_context_create("second"));
    both = rtrace_context_mask();
    error = errno;
    pthread_create(&thread, NULL, other_mask, &other);
    pthread_join(thread, NULL);
    rtrace_context_leave(first);
    after = rtrace_context_mask();
    printf("agent=%d contexts=%u,%u both=%u other=%u after=%u\n", handle >= 0, first, second, both,
           other, after);
    return error != EDOM;
}
