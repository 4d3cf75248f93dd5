/* The fork handlers, which run what the modules have registered. */
#include "base/fork.h"

#include "base/compiler.h"
#include "base/log.h"

#include <pthread.h>
#include <stdint.h>
#include <string.h>

enum {
    ABANDONED_WORDS = 8192
};

extern HIDDEN const struct fork_entry *const first_entry[] __asm__("__start_ipccache_fork");
extern HIDDEN const struct fork_entry *const end_of_entries[] __asm__("__stop_ipccache_fork");

#define FOR_EACH_ENTRY(at)                                                                         \
    for (const struct fork_entry *const *at = first_entry; (at) < end_of_entries; (at)++)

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
    for (int rank = 0; rank < FORK_RANKS; rank++)
        FOR_EACH_ENTRY (at)
            if ((int)(*at)->rank == rank && (*at)->prepare)
                (*at)->prepare();
}

static void fork_in_parent(void)
{
    for (int rank = FORK_RANKS; rank-- > 0;)
        FOR_EACH_ENTRY (at)
            if ((int)(*at)->rank == rank && (*at)->parent)
                (*at)->parent();
}

static void fork_in_child(void)
{
    FOR_EACH_ENTRY (at)
        if ((*at)->state)
            fork_abandon((*at)->state, (*at)->size);
    for (int rank = FORK_RANKS; rank-- > 0;)
        FOR_EACH_ENTRY (at)
            if ((int)(*at)->rank == rank && (*at)->child)
                (*at)->child();
}

void fork_install(void)
{
    if (pthread_atfork(fork_prepare, fork_in_parent, fork_in_child) != 0)
        log_warn("cannot register a fork handler; a forked child must not use the library");
}
