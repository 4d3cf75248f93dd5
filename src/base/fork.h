/* What the library does at a fork. Each module registers its part beside its own state, with one of
 * these macros at file scope; the linker collects them, so there is no list to keep. */
#ifndef IPCCACHE_BASE_FORK_H
#define IPCCACHE_BASE_FORK_H

#include <stddef.h>

/* Locks are taken in this order before a fork, and released in the opposite order after it. */
enum fork_rank {
    FORK_DRIVER_FDS,
    FORK_HOST_ALLOCATOR,
    FORK_SETTINGS,
    FORK_FD_REGISTRY,
    FORK_UNLOCKED,
    FORK_RANKS
};

struct fork_entry {
    enum fork_rank rank;
    void (*prepare)(void), (*parent)(void), (*child)(void);
    void *state; /* zeroed before child() runs */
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
    FORK_ENTRY(variable, .rank = FORK_UNLOCKED, .state = (void *)&(variable),                      \
               .size = sizeof(__typeof__(variable)))
/* The child calls `function`, which must not use the heap: not every allocator survives a fork. */
#define FORK_CALLS(function) FORK_ENTRY(function, .rank = FORK_UNLOCKED, .child = (function))
/* For state that the child keeps, and so has to be locked across the fork. */
#define FORK_LOCKS(order, before, in_parent, in_child)                                             \
    FORK_ENTRY(before, .rank = (order), .prepare = (before), .parent = (in_parent),                \
               .child = (in_child))

/* Installs the handlers. Call it once. */
void fork_install(void);
/* Zeroes state in the child, and keeps what it pointed to reachable, for leak checkers. */
void fork_abandon(void *state, size_t size);

#endif
