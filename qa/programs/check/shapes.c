/* shapes CASE [N]: ends with heap blocks that are lost, or held in some awkward way. */
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noipa))

struct node {
    struct node *volatile next;
    long payload[3];
};

void *volatile global, *volatile inside, *volatile empty, *volatile bequest;
__thread void *volatile local;
static sem_t ready;

/* Wipes the stack below the caller, where calls leave pointers behind. */
APART static void wipe(void) {
    char below[16384];
    explicit_bzero(below, sizeof below);
}

APART static struct node *make_list(long length) {
    struct node *head = NULL;
    while (length--) {
        struct node *node = calloc(1, sizeof *node);
        node->next = head;
        head = node;
    }
    return head;
}

APART static void lose_list(void) {
    struct node *head = calloc(1, sizeof *head);
    head->next = make_list(4);
}

APART static void lose_cycle(void) {
    struct node *head = make_list(3);
    head->next->next->next = head;
}

/* glibc's pointer to the top of its heap lies in the last word of this block. */
APART static void lose_last(void) {
    memset(malloc(1000), 0, 1000);
}

APART static void hold(void) {
    void **mapping = mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mapping[100000] = make_list(2);
    munmap(mapping + 512, 4096);
    global = make_list(6);
    inside = &make_list(2)->payload[1];
    local = make_list(2);
    empty = malloc(0);
}

static void *sleep_holding(void *unused) {
    void *volatile on_stack = make_list(2);
    local = make_list(2);
    sem_post(&ready);
    while (on_stack)
        pause();
    return unused;
}

/* Keeps a list behind a block that it never stops moving. */
static void *churn(void *unused) {
    void **table = malloc(64);
    table[0] = make_list(2);
    sem_post(&ready);
    for (unsigned i = 0; table; i++)
        table = realloc(table, 64 + i % 7 * 1000);
    return unused;
}

static void *end_holding(void *unused) {
    bequest = make_list(1);
    return unused;
}

static void *end_process(void *unused) {
    exit(0);
}

static pthread_t start(void *(*body)(void *)) {
    pthread_t thread;
    pthread_create(&thread, NULL, body, NULL);
    return thread;
}

/* The child keeps a block behind one that it inherited, and that its parent frees at once. */
static void fork_one(int loses) {
    global = make_list(1);
    if (fork() == 0) {
        ((struct node *)global)->next = make_list(2);
        if (loses)
            lose_cycle();
        wipe();
        exit(0);
    }
    free(global);
    global = NULL;
    wait(NULL);
}

int main(int argc, char **argv) {
#define IS(name) !strcmp(argv[1], name)
    if (IS("held") || IS("lost")) {
        hold();
        pthread_join(start(end_holding), NULL);
    }
    if (IS("sleeper") || IS("lost") || IS("held")) {
        start(sleep_holding);
        sem_wait(&ready);
    }
    if (IS("lost") || IS("sleeper")) {
        lose_list();
        lose_cycle();
    }
    if (IS("list"))
        lose_list();
    if (IS("last"))
        lose_last();
    if (IS("churn")) {
        start(churn);
        sem_wait(&ready);
    }
    if (IS("elsewhere")) {
        void *volatile on_stack = make_list(2);
        local = make_list(2);
        pthread_join(start(end_process), NULL);
        free(on_stack);
    }
    if (IS("fork") || IS("fork-lost"))
        fork_one(IS("fork-lost"));
    if (IS("fork-killed")) {
        if (fork() == 0)
            raise(SIGKILL);
        wait(NULL);
    }
    if (IS("killed"))
        raise(SIGKILL);
    if (IS("undumpable"))
        prctl(PR_SET_DUMPABLE, 0);
    if (IS("open"))
        return open("/dev/null", O_RDONLY) < 0 || open("/dev/null", O_RDONLY) < 0;
    if (IS("many"))
        global = make_list(atol(argv[2]));
    return IS("fail") ? 7 : 0;
}
