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
#include <sys/random.h>
#include <unistd.h>

/* A close that waits for a kernel which never ends must not keep the program from exiting. The
 * patience is counted in pauses, since the clock runs on while a process is stopped or throttled.
 */
enum {
    EXIT_PAUSES = 1000
};

_Atomic uint64_t process_identity;
atomic_bool process_exiting;

/* Where getrandom is filtered out: the kernel's 16 random bytes for this program, stirred with what
 * tells a forked child from its parent and one call from the next. */
static uint64_t stirred_random(void)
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
        ((unsigned char *)bytes)[i] = (unsigned char)stirred_random();
}

void process_init(void)
{
    uint64_t identity = 0;
    while (identity == 0)
        process_random(&identity, sizeof(identity));
    atomic_store(&process_identity, identity);
}

struct process_call process_begin_call(void)
{
    struct process_call call = {.saved_errno = errno};
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &call.cancel_state);
    return call;
}

void process_end_call(struct process_call call)
{
    pthread_setcancelstate(call.cancel_state, NULL);
    errno = call.saved_errno;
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
        return error_system(failure, "cannot start the thread %s (see ulimit -u and pids.max)",
                            name);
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

FORK_CALLS(process_init);
