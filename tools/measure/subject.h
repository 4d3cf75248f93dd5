/* A way to reach another process's buffer, to be measured. Every failure is fatal. */
#ifndef IPCCACHE_MEASURE_SUBJECT_H
#define IPCCACHE_MEASURE_SUBJECT_H

#include <ipccache.h>

/* The remote key that the owner sends: a descriptor, a native handle or another library's key. */
typedef ipccache_desc_t rkey_t;

struct subject {
    const char *name;
    /* In the owner. */
    void (*share)(rkey_t *rkey, void *ptr, size_t size);
    /* Optional. In the holder, once for each rkey. */
    void (*receive)(rkey_t *rkey);
    /* Sets ref->ptr; the rest of *ref is the subject's own. */
    void (*take)(ipccache_ref_t *ref, const rkey_t *rkey);
    void (*give_back)(ipccache_ref_t *ref, const rkey_t *rkey);
    /* Takes and gives back `times` times, going round the rkeys from number `at`. */
    void (*cycle)(const rkey_t *rkeys, size_t count, size_t at, size_t times);
    /* Optional. Unmaps a buffer that is not taken, where ipccache_trim would not. */
    void (*drop)(const rkey_t *rkey);
};

/* Defines a cycle() with direct calls, so that the loop adds next to nothing. */
#define SUBJECT_CYCLE(name, take, give_back)                                                       \
    static void name(const rkey_t *rkeys, size_t count, size_t at, size_t times)                   \
    {                                                                                              \
        for (; times > 0; times--) {                                                               \
            ipccache_ref_t ref;                                                                    \
            take(&ref, &rkeys[at]);                                                                \
            give_back(&ref, &rkeys[at]);                                                           \
            at = at + 1 == count ? 0 : at + 1;                                                     \
        }                                                                                          \
    }

/* acquire + release, with device 0 named or current; open + close; the vendor's own calls. */
extern const struct subject subject_explicit, subject_current, subject_native, subject_driver;

#endif
