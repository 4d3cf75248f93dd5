/* Identity, randomness and threads. */
#include "base/process.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/hash.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

/* How long exit waits for a lock. Pauses are counted, since the clock runs on while a process is
 * stopped or throttled. */
enum {
    EXIT_PAUSES = 1000
};

_Atomic uint64_t process_identity;
atomic_bool process_exiting;

/* Where getrandom is filtered out: the kernel's 16 random bytes for this program, hashed with the
 * pid, the time and a counter. */
static uint64_t process_fallback_random(void)
{
    static _Atomic uint64_t calls;
    uint64_t state[5] = {atomic_fetch_add(&calls, 1), clock_now(), (uint64_t)getpid()};
    const void *given = (const void *)getauxval(AT_RANDOM);
    if (given)
        memcpy(&state[3], given, 16);
    return hash64(state, sizeof(state), 0);
}

void process_random(void *bytes, size_t size)
{
    if (getrandom(bytes, size, GRND_NONBLOCK) == (ssize_t)size)
        return;
    for (size_t i = 0; i < size; i++)
        ((unsigned char *)bytes)[i] = (unsigned char)process_fallback_random();
}

void process_init(void)
{
    uint64_t identity = 0;
    while (identity == 0)
        process_random(&identity, sizeof(identity));
    atomic_store(&process_identity, identity);
}
FORK_CALLS(process_init);

struct process_call process_begin_call(void)
{
    struct process_call call = {.saved_errno = errno};
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &call.cancel_state);
    call.in_fork_handler = fork_suspend();
    return call;
}

void process_end_call(struct process_call call)
{
    if (call.in_fork_handler)
        fork_resume();
    pthread_setcancelstate(call.cancel_state, NULL);
    errno = call.saved_errno;
}

/* pthread_create gives EAGAIN for want of a task, and also for want of room for the stack. */
static ipccache_status_t process_thread_error(const char *name, int failure)
{
    pthread_attr_t defaults;
    size_t size = 0;
    pthread_attr_init(&defaults);
    pthread_attr_getstacksize(&defaults, &size);
    pthread_attr_destroy(&defaults);
    void *stack =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (stack == MAP_FAILED)
        return error_map(errno,
                         "cannot start the thread %s: no room for its stack of %zu KiB "
                         "(ulimit -s)",
                         name, size >> 10);
    munmap(stack, size);
    return error_system(failure, "cannot start the thread %s (see ulimit -u and pids.max)", name);
}

ipccache_status_t process_thread(const char *name, void *(*run)(void *), void *arg)
{
    /* The new thread inherits the mask, so there is no moment at which it could take a signal. */
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    int failure = pthread_create(&thread, NULL, run, arg);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failure)
        return process_thread_error(name, failure);
    (void)pthread_setname_np(thread, name);
    pthread_detach(thread);
    return IPCCACHE_SUCCESS;
}

bool process_lock_for_exit(pthread_mutex_t *lock)
{
    for (int left = EXIT_PAUSES; left > 0; left--) {
        if (pthread_mutex_trylock(lock) == 0)
            return true;
        (void)clock_pause(CLOCK_NEVER);
    }
    return false;
}
