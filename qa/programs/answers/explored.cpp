// Something for each view and filter of the explorer. </script><img src=x onerror=console.error(1)>
#include <fcntl.h>
#include <pthread.h>
#include <rtrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <utility>
#include <vector>

#define APART __attribute__((noipa))

void *volatile kept[2000];
int next;
static inline __attribute__((always_inline)) void keep(void *block) {
    kept[__atomic_fetch_add(&next, 1, __ATOMIC_RELAXED)] = block;
}

template <int N> APART void hold() { keep(malloc(4096)); }
template <int... N> void hold_each(std::integer_sequence<int, N...>) { (hold<N>(), ...); }

APART void lose_a_little() {
    *(volatile char *)malloc(40) = 0; // <b id=x>the lost line</b>
}

APART void lose_one_of(int blocks) {
    for (int i = 0; i < blocks; i++) {
        void *block = malloc(8);
        if (i > 0) keep(block);
    }
}

template <int... N> struct Long {
    APART static void method_at_the_end() { keep(malloc(1048575)); }
};
template <int... N> void call_long(std::integer_sequence<int, N...>) { Long<N...>::method_at_the_end(); }

APART void hostile() __asm__("\"<img src=x onerror=console.error(2)></script>\"");
APART void hostile() { keep(malloc(1280)); }

APART void recurse(int depth) {
    if (depth > 0) recurse(depth - 1);
    keep(malloc(100));
}

APART void *work(void *context) {
    rtrace_context_enter(rtrace_context_create((const char *)context));
    recurse(3);
    for (int i = 0; i < 500; i++) {
        std::vector<int> numbers(10 + i);
        __asm__ volatile("" : : "r"(numbers.data()));
    }
    return nullptr;
}

APART void grow() { keep(malloc(30000)); }
APART void *borrow() {
    void *block = malloc(2000000);
    __asm__ volatile("");
    return block;
}

APART void open_log() { next += open("<b id=x>.log", O_CREAT | O_WRONLY, 0600) < 0; }

int main() {
    auto started = std::chrono::steady_clock::now();
    hold_each(std::make_integer_sequence<int, 600>());
    call_long(std::make_integer_sequence<int, 200>());
    hostile();
    open_log();
    pthread_t threads[2];
    pthread_create(&threads[0], nullptr, work, (void *)"parse");
    pthread_create(&threads[1], nullptr, work, (void *)"<i>draw");
    for (pthread_t thread : threads) pthread_join(thread, nullptr);
    if (fork() == 0) {
        recurse(1);
        exit(0);
    }
    wait(nullptr);
    // The growth takes most of the run, however slow the start was.
    auto pause = 5000 + (std::chrono::steady_clock::now() - started) / std::chrono::microseconds(20);
    void *borrowed = nullptr;
    for (int step = 0; step < 40; step++) {
        if (step == 8) borrowed = borrow();
        if (step == 32) free(borrowed);
        grow();
        usleep(pause);
    }
    lose_a_little();
    lose_one_of(3);
}
