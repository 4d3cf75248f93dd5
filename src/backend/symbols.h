/* Filling a table of function pointers from a vendor's library. It needs nothing else of ours, so
 * the preload library, the tools and the tests use it too. */
#ifndef IPCCACHE_BACKEND_SYMBOLS_H
#define IPCCACHE_BACKEND_SYMBOLS_H

#include <dlfcn.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

/* One function: its name, and the offset of its pointer in the table. */
struct loader_symbol {
    const char *name;
    size_t offset;
    bool optional;
};

/* dlsym, or a function like it. */
typedef void *symbols_find_fn(void *library, const char *name);

/* The thread that loses the swap writes nothing. ThreadSanitizer would take it for a write, racing
 * with the winner's first call through the slot. */
static inline __attribute__((no_sanitize("thread"))) void symbols_store(void **slot, void *function)
{
    void *old = __atomic_load_n(slot, __ATOMIC_ACQUIRE);
    if (old != function)
        (void)__atomic_compare_exchange_n(slot, &old, function, false, __ATOMIC_ACQ_REL,
                                          __ATOMIC_ACQUIRE);
}

/* Gives NULL, or the name of the first required function that is missing. Several threads may fill
 * a table from the same library at once with no lock, since each slot is written only once. */
static inline const char *symbols_bind(symbols_find_fn *find, void *library,
                                       const struct loader_symbol *symbols, size_t count,
                                       void *table)
{
    for (size_t i = 0; i < count; i++) {
        void *function = find(library, symbols[i].name);
        if (!function)
            (void)dlerror(); /* The program must not see our failure as its own. */
        if (!function && !symbols[i].optional)
            return symbols[i].name;
        symbols_store((void **)((char *)table + symbols[i].offset), function);
    }
    return NULL;
}

#endif
