/* What the library does at a fork. Each module registers its part beside its own state, with one of
 * these macros at file scope; the linker collects them, so there is no list to keep.
 *
 * No lock is held across a fork. State that the child throws away needs none. Code that changes
 * what the child keeps runs between fork_bar() and fork_unbar(), and a fork waits for it. */
#ifndef IPCCACHE_BASE_FORK_H
#define IPCCACHE_BASE_FORK_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

struct fork_entry {
    void (*prepare)(void), (*parent)(void), (*child)(void);
    void *state; /* zeroed before any child() runs */
    size_t size;
};

/* Keeps an entry through a program's --gc-sections. Older linkers keep it without being told. */
#if __has_attribute(retain)
#define FORK_RETAIN retain,
#else
#define FORK_RETAIN
#endif

#define FORK_ENTRY(name, ...)                                                                      \
    static const struct fork_entry fork_entry_##name = {__VA_ARGS__};                              \
    static const struct fork_entry *const fork_pointer_##name                                      \
        __attribute__((used, FORK_RETAIN section("ipccache_fork"))) = &fork_entry_##name

/* The child starts with `variable` zeroed, however half-changed another thread left it. A zeroed
 * mutex or rwlock is an unlocked one. */
#define FORK_ZEROES(variable)                                                                      \
    FORK_ENTRY(variable, .state = (void *)&(variable), .size = sizeof(__typeof__(variable)))
/* The child calls `function`, also if the parent never used the library. It must not use the heap,
 * since not every allocator survives a fork, nor fork_bar(). */
#define FORK_CALLS(function) FORK_ENTRY(function, .child = (function))
/* The forking thread calls `before`, and in the parent then `after`. The same rules hold. */
#define FORK_BRACKETS(before, after) FORK_ENTRY(before, .prepare = (before), .parent = (after))

enum fork_section {
    FORK_BRIEF, /* it waits for nothing, and a fork that is waiting keeps new sections out */
    FORK_SLOW,  /* it may block, so a fork lets other sections begin until it has ended */
};
/* Any number of threads may be in a section, and sections nest. Both keep errno. */
void fork_bar(enum fork_section section);
void fork_unbar(void);
/* A brief section with a lock, for state that the child keeps. Register the lock in FORK_ZEROES. */
void fork_lock(pthread_mutex_t *lock);
void fork_unlock(pthread_mutex_t *lock);

/* A program's fork handlers run between ours if they were registered first, and may call the
 * library. Such a call starts with fork_suspend(), which runs our parent or child handler early. If
 * that gives true, the call ends with fork_resume(). */
bool fork_suspend(void);
void fork_resume(void);

/* Installs the handlers, unless loading the library has done so. False if there is no memory. */
bool fork_install(void);
/* Zeroes state in the child, and keeps what it pointed to reachable, for leak checkers. */
void fork_abandon(void *state, size_t size);

#endif
