/* A way to reach another process's buffer, to be measured. Every failure is fatal. */
#ifndef IPCCACHE_MEASURE_SUBJECT_H
#define IPCCACHE_MEASURE_SUBJECT_H

#include <ipccache.h>

/* What the owner hands over: a descriptor, a native handle or another library's key. */
typedef ipccache_desc_t ticket_t;

struct subject {
    const char *name;
    /* In the owner. */
    void (*share)(ticket_t *ticket, void *ptr, size_t size);
    /* Optional. In the holder, once for each ticket. */
    void (*receive)(ticket_t *ticket);
    /* Sets ref->ptr; the rest of *ref is the subject's own. */
    void (*take)(ipccache_ref_t *ref, const ticket_t *ticket);
    void (*give_back)(ipccache_ref_t *ref, const ticket_t *ticket);
    /* Takes and gives back `times` times, going round the tickets from number `at`. */
    void (*cycle)(const ticket_t *tickets, size_t count, size_t at, size_t times);
    /* Optional. Unmaps a buffer that is not taken, where ipccache_trim would not. */
    void (*drop)(const ticket_t *ticket);
};

/* Defines a cycle() with direct calls, so that the loop adds next to nothing. */
#define SUBJECT_CYCLE(name, take, give_back)                                                       \
    static void name(const ticket_t *tickets, size_t count, size_t at, size_t times)               \
    {                                                                                              \
        for (; times > 0; times--) {                                                               \
            ipccache_ref_t ref;                                                                    \
            take(&ref, &tickets[at]);                                                              \
            give_back(&ref, &tickets[at]);                                                         \
            at = at + 1 == count ? 0 : at + 1;                                                     \
        }                                                                                          \
    }

/* acquire + release, with device 0 named or current; open + close; the vendor's own calls. */
extern const struct subject subject_explicit, subject_current, subject_native, subject_driver;

#endif
