/* Starts threads, with or without a current device. */
#include "harness/threads.h"

#include "harness/expect.h"
#include "harness/inspect.h"
#include "harness/kit.h"

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

struct start {
    thread_fn *fn;
    void *arg;
    bool bare;
    pthread_barrier_t *barrier;
};

static void *thread_main(void *arg)
{
    struct start start = *(struct start *)arg;
    free(arg);
    if (!start.bare)
        expect_zero(tools->set_device(0));
    if (start.barrier)
        pthread_barrier_wait(start.barrier);
    start.fn(start.arg);
    return NULL;
}

static pthread_t thread_launch(struct start start)
{
    struct start *copy = malloc(sizeof(*copy));
    pthread_t thread;
    expect(copy);
    *copy = start;
    expect_zero(pthread_create(&thread, NULL, thread_main, copy));
    return thread;
}

pthread_t thread_start(thread_fn *fn, void *arg)
{
    return thread_launch((struct start){.fn = fn, .arg = arg});
}

pthread_t thread_start_bare(thread_fn *fn, void *arg)
{
    return thread_launch((struct start){.fn = fn, .arg = arg, .bare = true});
}

void thread_join(pthread_t thread)
{
    expect_zero(pthread_join(thread, NULL));
}

void threads_run(unsigned count, thread_fn *fn, void *arg)
{
    pthread_t *threads = calloc(count, sizeof(*threads));
    pthread_barrier_t barrier;
    expect(threads);
    expect_zero(pthread_barrier_init(&barrier, NULL, count));
    for (unsigned i = 0; i < count; i++)
        threads[i] = thread_launch((struct start){.fn = fn, .arg = arg, .barrier = &barrier});
    for (unsigned i = 0; i < count; i++)
        thread_join(threads[i]);
    pthread_barrier_destroy(&barrier);
    free(threads);
}

void in_forked_child(void (*run)(void *), void *arg, void (*leave)(int))
{
#ifdef __SANITIZE_ADDRESS__
    /* The child would find its allocator locked if a thread were in it. */
    eventually(library_is_at_rest());
#endif
    pid_t child = fork();
    expect(child >= 0);
    if (child == 0) {
        run(arg);
        leave(0);
    }
    int status = -1;
    eventually(waitpid(child, &status, WNOHANG) == child);
    expect_zero(status);
}
