/* What a test can ask of any double, and do to it. Every double exports these functions.
 *
 * Find them with DOUBLE_FIND on the handle of the vendor's library; a real driver has none. They
 * are thread-safe and concern the calling process, unless they say otherwise. The environment
 * variables are listed in ../README.md. */
#ifndef DOUBLE_CONTROL_H
#define DOUBLE_CONTROL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define DOUBLE_EXPORT __attribute__((visibility("default")))
#define DOUBLE_FIND(library, name) ((__typeof__(&(name)))dlsym(library, #name))

enum double_counter {
    DOUBLE_OPENS,            /* successful opens and imports; for CUDA, repeated ones too */
    DOUBLE_CLOSES,           /* successful calls that undo one */
    DOUBLE_MAPPINGS,         /* distinct mappings of imported memory, now */
    DOUBLE_IMPORTS,          /* imported pools and VMM handles that are still held, now */
    DOUBLE_STALLING_CLOSES,  /* closes made in the way that holds up launches, harmful or not */
    DOUBLE_STALLED_LAUNCHES, /* launches and copies that such a close did hold up */
    DOUBLE_WAITING_CALLS,    /* calls now waiting for the device, or in double_hold() */
    DOUBLE_BROKEN_CAPTURES,  /* graph captures invalidated */
    DOUBLE_CONTEXTS,         /* contexts other than primary ones, now */
    DOUBLE_INJECTED,         /* calls failed by double_fail() */
    DOUBLE_VIOLATIONS,       /* misuses: see double_violations_everywhere() */
    DOUBLE_COUNTERS
};

DOUBLE_EXPORT long double_count(enum double_counter counter);
/* Calls so far of one function, or with NULL of all. Here and below a name needs no "_v2". */
DOUBLE_EXPORT long double_calls(const char *function);
/* Misuses by all processes of this DOUBLE_DIR, each also printed on stderr: memory unmapped under
 * queued work, device work on memory it cannot reach, a call after teardown, and what the vendor
 * would answer with a crash. */
DOUBLE_EXPORT long double_violations_everywhere(void);

/* After `skip` more calls of `function` (NULL: of any), the next `times` (-1: all) do nothing and
 * give `code`. Replaces the function's earlier rule, so times = 0 ends it. */
DOUBLE_EXPORT void double_fail(const char *function, long skip, long times, int code);
/* While held, calls of `function` wait at their start. */
DOUBLE_EXPORT void double_hold(const char *function, bool hold);
/* Imports are refused, as if out of memory, while `count` are mapped. Negative: no limit. */
DOUBLE_EXPORT void double_limit_mappings(long count);
/* From now on the runtime is as after its exit handlers, which also brings this about. */
DOUBLE_EXPORT void double_teardown(void);

/* Devices are this process's ordinals. Free memory is shared by all processes. */
DOUBLE_EXPORT size_t double_free_bytes(int device);
/* Whether every byte is mapped. */
DOUBLE_EXPORT bool double_is_mapped(const void *ptr, size_t size);
/* Whether a kernel on the device could touch ptr: it is accessible from, or resident on, it. */
DOUBLE_EXPORT bool double_can_access(int device, const void *ptr);

#endif
