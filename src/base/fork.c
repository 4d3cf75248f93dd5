/* The fork handlers, and the bar that keeps a fork out of a section of code. */
#include "base/fork.h"

#include "base/clock.h"
#include "base/compiler.h"

#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* A fork handler of the program may be waiting for a thread that is waiting at the bar. So the bar
 * lifts once the forking thread has slept this long. */
#define FORKER_SLEEP_LIMIT (250 * CLOCK_MS)

enum {
    /* Likewise a section may be waiting for the forking thread, if that holds the dynamic loader's
     * lock. So a fork goes ahead after this many pauses. */
    DRAIN_PAUSES = 5000,
    ABANDONED_WORDS = 8192
};

extern HIDDEN const struct fork_entry *const first_entry[] __asm__("__start_ipccache_fork");
extern HIDDEN const struct fork_entry *const end_of_entries[] __asm__("__stop_ipccache_fork");

// NOLINTBEGIN(bugprone-macro-parentheses): a declarator
#define FOR_EACH_ENTRY(at)                                                                         \
    for (const struct fork_entry *const *at = first_entry; (at) < end_of_entries; (at)++)
// NOLINTEND(bugprone-macro-parentheses)

static struct {
    atomic_bool forking;      /* from the prepare handler to the parent's; makes forks take turns */
    _Atomic pthread_t forker; /* 0 unless the bar is down */
    pid_t parent_pid;
    _Atomic clockid_t forker_clock;
    _Atomic uint64_t sleep_limit;     /* on forker_sleep_time()'s scale */
    atomic_int inside[FORK_SLOW + 1]; /* threads in each kind of section */
} bar;
FORK_ZEROES(bar);

/* This thread's outermost section. The handlers keep off it: a first use can allocate. */
static _Thread_local struct {
    unsigned depth;
    enum fork_section section;
} own;

/* ---- The bar ---- */

/* Grows while the forking thread is off the CPU, and so not while it copies a large process. */
static uint64_t forker_sleep_time(void)
{
    struct timespec used = {0};
    (void)clock_gettime(bar.forker_clock, &used);
    return clock_now() - ((uint64_t)used.tv_sec * CLOCK_SECOND + (uint64_t)used.tv_nsec);
}

static bool bar_is_down(void)
{
    pthread_t forker = bar.forker;
    return forker && forker != pthread_self() && forker_sleep_time() < bar.sleep_limit;
}

void fork_bar(enum fork_section section)
{
    if (own.depth++ > 0)
        return;
    own.section = section;
    /* Sequentially consistent on both sides: either we see the fork, or the fork sees us. */
    bar.inside[section]++;
    if (LIKELY(!bar.forker))
        return;
    int saved_errno = errno;
    while (bar_is_down()) {
        bar.inside[section]--;
        (void)clock_pause(CLOCK_NEVER);
        bar.inside[section]++;
    }
    errno = saved_errno;
}

void fork_unbar(void)
{
    if (--own.depth == 0)
        bar.inside[own.section]--;
}

void fork_lock(pthread_mutex_t *lock)
{
    fork_bar(FORK_BRIEF);
    pthread_mutex_lock(lock);
}

void fork_unlock(pthread_mutex_t *lock)
{
    pthread_mutex_unlock(lock);
    fork_unbar();
}

static void bar_lower(void)
{
    clockid_t clock = CLOCK_MONOTONIC;
    (void)pthread_getcpuclockid(pthread_self(), &clock);
    bar.forker_clock = clock;
    bar.sleep_limit = CLOCK_NEVER;
    bar.forker = pthread_self();
    for (int left = DRAIN_PAUSES;
         left > 0 && (bar.inside[FORK_SLOW] > 0 || bar.inside[FORK_BRIEF] > 0); left--) {
        if (bar.inside[FORK_SLOW] > 0)
            bar.forker = 0;
        (void)clock_pause(CLOCK_NEVER);
        bar.forker = pthread_self();
    }
    bar.sleep_limit = forker_sleep_time() + FORKER_SLEEP_LIMIT;
}

/* ---- The handlers ---- */

void fork_abandon(void *state, size_t size)
{
    /* Once this is full, the only harm is a leak checker's false report. */
    static volatile uintptr_t kept[ABANDONED_WORDS];
    static size_t count;
    uintptr_t word;
    for (size_t at = 0; at + sizeof(word) <= size && count < ABANDONED_WORDS; at += sizeof(word)) {
        memcpy(&word, (const char *)state + at, sizeof(word));
        if (word)
            kept[count++] = word;
    }
    (void)kept;
    memset(state, 0, size);
}

static void fork_prepare(void)
{
    int saved_errno = errno;
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    while (atomic_exchange(&bar.forking, true))
        (void)clock_pause(CLOCK_NEVER);
    bar.parent_pid = getpid();
    bar_lower();
    FOR_EACH_ENTRY (at)
        if ((*at)->prepare)
            (*at)->prepare();
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
}

static void fork_in_parent(void)
{
    FOR_EACH_ENTRY (at)
        if ((*at)->parent)
            (*at)->parent();
    bar.forker = 0;
    bar.forking = false;
}

static void fork_in_child(void)
{
    if (!bar.forker) /* fork_suspend() has done this */
        return;
    FOR_EACH_ENTRY (at)
        if ((*at)->state)
            fork_abandon((*at)->state, (*at)->size);
    FOR_EACH_ENTRY (at)
        if ((*at)->child)
            (*at)->child();
}

bool fork_suspend(void)
{
    pthread_t forker = atomic_load_explicit(&bar.forker, memory_order_relaxed);
    if (LIKELY(!forker) || forker != pthread_self())
        return false;
    bool in_parent = getpid() == bar.parent_pid;
    if (in_parent)
        fork_in_parent();
    else
        fork_in_child();
    return in_parent;
}

void fork_resume(void)
{
    fork_prepare();
}

bool fork_install(void)
{
    static atomic_bool installed;
    if (!atomic_exchange(&installed, true) &&
        pthread_atfork(fork_prepare, fork_in_parent, fork_in_child) != 0)
        installed = false;
    return installed;
}

/* As early as can be. No fork can then overlap the first call unseen, and the handlers that the
 * program registers later run outside ours. */
__attribute__((constructor(101))) static void fork_install_at_load(void)
{
    (void)fork_install();
}
