#include "helper.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "process.h"

#define CHECK_INTERVAL_US 100000

enum {
    HAS_HELPER = 1 << 0,
    FIRST_THREAD_ENDED = 1 << 1,
};

static pthread_key_t first_thread_key;
static bool has_key;
static _Atomic unsigned facts;

static bool start_thread(void *(*function)(void *))
{
    pthread_attr_t attributes;
    pthread_t thread;
    sigset_t all;

    sigfillset(&all);
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    bool started = pthread_attr_setsigmask_np(&attributes, &all) == 0 &&
                   pthread_create(&thread, &attributes, function, NULL) == 0;
    pthread_attr_destroy(&attributes);
    return started;
}

/* A program whose threads all call pthread_exit() ends with the last, not counting Weft's two. */
static void *exit_when_deserted(void *unused)
{
    (void)unused;
    while (process_threads_after_first() != 2)
        usleep(CHECK_INTERVAL_US);
    exit(EXIT_SUCCESS);
}

static void learn(unsigned fact)
{
    if (atomic_fetch_or(&facts, fact) == ((HAS_HELPER | FIRST_THREAD_ENDED) & ~fact))
        start_thread(exit_when_deserted);
}

static void on_first_thread_end(void *unused)
{
    (void)unused;
    learn(FIRST_THREAD_ENDED);
}

__attribute__((constructor)) static void mark_first_thread(void)
{
    has_key = has_key || pthread_key_create(&first_thread_key, on_first_thread_end) == 0;
    if (has_key && gettid() == getpid())
        pthread_setspecific(first_thread_key, &first_thread_key);
}

bool helper_start(void *(*function)(void *))
{
    if (!start_thread(function))
        return false;
    learn(HAS_HELPER);
    return true;
}

void helper_fork_child(void)
{
    facts = 0;
    mark_first_thread();
}
