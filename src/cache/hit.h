/* The hit: one uncontended atomic to acquire and one to release, on memory of the thread's own.
 * Each function gives false, having changed nothing, when the slow path has to decide. */
#ifndef IPCCACHE_CACHE_HIT_H
#define IPCCACHE_CACHE_HIT_H

#include "backend/host/host.h"
#include "link/descriptor.h"

#include <stdalign.h>
#include <stdatomic.h>

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define HIT_INLINE static inline __attribute__((always_inline))

enum {
    CACHE_LINE = 64
};

/* A lease's word: generation | WATCHED | CLOSED | count. */
#define LEASE_COUNT UINT64_C(0xffffffff)
#define LEASE_FULL (UINT64_C(1) << 31)    /* the count's top bit: further uses get a new lease */
#define LEASE_CLOSED (UINT64_C(1) << 32)  /* takes no more uses */
#define LEASE_WATCHED (UINT64_C(1) << 33) /* its last release happens under the cache's lock */
#define LEASE_NEXT_GENERATION (UINT64_C(1) << 34)
#define LEASE_GENERATION (~(LEASE_NEXT_GENERATION - 1))

enum lease_by {
    LEASE_BY_KEY,
    LEASE_BY_ADDRESS,
    LEASE_INDEXES
};

/* One thread's claim on one name. While its count is above 0 the name, the mapping and the page at
 * tag_at all stay. Its memory is never freed, so a stale ref can always be checked against it. */
struct lease {
    /* All that a hit touches. Only the lease's thread writes these, but for `word`. */
    alignas(CACHE_LINE) _Atomic uint64_t word;
    uint64_t key[2]; /* their xor is the tag to expect; a native handle's key[0] is its hash */
    uint32_t selector;
    _Atomic uint32_t last_use;
    const _Atomic uint64_t *tag_at;
    char *base;
    size_t size;
    const uint64_t *handle; /* the name's masked native handle, or NULL */

    /* Its thread's alone. */
    struct lease *chain[LEASE_INDEXES];
    uint64_t hash[LEASE_INDEXES];

    /* Under the cache's lock. */
    struct name *name;
    struct lease *prev, *next; /* among the name's, or among the reader's retired or spare ones */
    struct reader *reader;
};

/* A chained hash table, at most half full. Only its thread uses it. */
struct lease_index {
    struct lease **slots;
    size_t mask, count;
};

/* A thread's leases. When the thread ends, the next new thread takes them over. */
struct reader {
    alignas(CACHE_LINE) struct lease_index indexes[LEASE_INDEXES];
    _Atomic uint64_t hits;

    /* Under the cache's lock. */
    alignas(CACHE_LINE) struct lease *retired, *spare;
    struct lease_block *blocks;
    struct reader *next, *next_unused;
};

/* What every hit reads and none writes. */
struct hit_globals {
    alignas(CACHE_LINE) uint64_t (*_Atomic current[BACKEND_COUNT])(void);
    const struct backend *_Atomic gpu; /* whose native handles have been opened */
    _Atomic uint64_t cookie;           /* random; tells our refs from garbage and a parent's */
    alignas(CACHE_LINE) _Atomic uint32_t clock; /* eviction's: ticks with each miss */
};

#define HIT_HIDDEN __attribute__((visibility("hidden")))
extern HIT_HIDDEN struct hit_globals hit_globals;
extern HIT_HIDDEN _Thread_local struct reader *hit_reader;

/* Gives back a count that was taken for a hit which then failed its checks. */
void hit_undo(struct lease *lease);

/* The selector says how the caller named the device: by ordinal, or as the current context. */
HIT_INLINE uint32_t hit_current_selector(uint64_t token)
{
    return (uint32_t)token | UINT32_C(1) << 31;
}

/* That of plain memory's leases, which a copy may hit and an acquire must not. */
#define HIT_PLAIN_SELECTOR UINT32_MAX

HIT_INLINE uint32_t hit_ask_current(unsigned backend)
{
    uint64_t (*current)(void) =
        atomic_load_explicit(&hit_globals.current[backend % BACKEND_COUNT], memory_order_acquire);
    return hit_current_selector(current ? current() : 0);
}

/* The barrier keeps vector registers from being live across the look-up: older dynamic loaders
 * clobber them when a thread first touches the TLS of a library that came by dlopen. */
HIT_INLINE struct reader *hit_this_reader(void)
{
    struct reader *reader = hit_reader;
    __asm__ volatile("" : "+r"(reader) : : "memory");
    return reader;
}

HIT_INLINE uint64_t hit_word_at(const void *bytes, size_t at)
{
    uint64_t word;
    memcpy(&word, (const char *)bytes + at, sizeof(word));
    return word;
}

HIT_INLINE uint64_t hit_ref_seal(uint64_t lease, uint64_t word)
{
    uint64_t cookie = atomic_load_explicit(&hit_globals.cookie, memory_order_relaxed);
    return (word & LEASE_GENERATION) | ((lease ^ cookie) * HASH_GOLDEN) >> 32;
}

HIT_INLINE bool hit_ref_is_sealed(const ipccache_ref_t *ref)
{
    return ref->opaque[1] == hit_ref_seal(ref->opaque[0], ref->opaque[1]) && ref->opaque[0] != 0;
}

/* In opaque[0] of a ref to the process's own memory. */
enum {
    HIT_OWN_REF = 1
};

HIT_INLINE struct lease *hit_ref_lease(const ipccache_ref_t *ref)
{
    return (struct lease *)(uintptr_t)ref->opaque[0]; // NOLINT(performance-no-int-to-ptr)
}

HIT_INLINE struct lease *hit_first(const struct reader *reader, enum lease_by by, uint64_t hash)
{
    return reader->indexes[by].slots[hash & reader->indexes[by].mask];
}

/* An owner's slots are dense, so its exports never collide and neighbours share cache lines. */
HIT_INLINE uint64_t hit_export_hash(uint64_t owner, uint32_t slot)
{
    return owner + slot;
}

HIT_INLINE uint64_t hit_address_hash(const void *ptr)
{
    return ((uintptr_t)ptr * HASH_GOLDEN) >> 32;
}

HIT_INLINE uint64_t hit_handle_hash(const uint64_t words[BACKEND_HANDLE_WORDS])
{
    /* The constants only keep a factor from being 0; the bytes are compared afterwards. */
    const uint64_t k = HASH_GOLDEN;
    return (hash_mix(words[0] ^ k, words[1] ^ 3 * k) +
            hash_mix(words[2] ^ 5 * k, words[3] ^ 7 * k)) ^
           (hash_mix(words[4] ^ 9 * k, words[5] ^ 11 * k) +
            hash_mix(words[6] ^ 13 * k, words[7] ^ 15 * k));
}

/* Takes a count, and only then reads the tag: without a count its page may be unmapped. An evictor
 * takes an idle lease by a swap of the same word, so exactly one of the two wins. */
HIT_INLINE bool hit_take(struct lease *lease, uint64_t *word)
{
    *word = atomic_load_explicit(&lease->word, memory_order_relaxed);
    do {
        if (UNLIKELY(*word & (LEASE_CLOSED | LEASE_FULL)))
            return false;
    } while (UNLIKELY(!atomic_compare_exchange_weak_explicit(
        &lease->word, word, *word + 1, memory_order_acquire, memory_order_relaxed)));
    if (LIKELY(atomic_load_explicit(lease->tag_at, memory_order_acquire) ==
               (lease->key[0] ^ lease->key[1])))
        return true;
    hit_undo(lease);
    return false;
}

HIT_INLINE void hit_note(struct reader *reader, struct lease *lease)
{
    atomic_store_explicit(&lease->last_use,
                          atomic_load_explicit(&hit_globals.clock, memory_order_relaxed),
                          memory_order_relaxed);
    atomic_store_explicit(&reader->hits,
                          atomic_load_explicit(&reader->hits, memory_order_relaxed) + 1,
                          memory_order_relaxed);
}

/* The release order puts the caller's use of the memory before whatever unmaps it. */
HIT_INLINE bool hit_drop(struct lease *lease, uint64_t word, uint64_t generation)
{
    do {
        uint64_t kept = (word & LEASE_WATCHED) != 0;
        if (UNLIKELY((word & LEASE_GENERATION) != generation || (word & LEASE_COUNT) <= kept))
            return false;
    } while (UNLIKELY(!atomic_compare_exchange_weak_explicit(
        &lease->word, &word, word - 1, memory_order_release, memory_order_relaxed)));
    return true;
}

HIT_INLINE bool hit_descriptor(ipccache_ref_t *ref, const ipccache_desc_t *desc, int device,
                               bool to_copy)
{
    struct reader *reader = hit_this_reader();
    if (UNLIKELY(!reader || device < IPCCACHE_CURRENT_DEVICE))
        return false;
    /* The magic and the major version; only then is the rest known to be there. */
    const uint64_t known = DESCRIPTOR_MAGIC | (uint64_t)DESCRIPTOR_MAJOR << 32;
    if (UNLIKELY((hit_word_at(desc, 0) & UINT64_C(0xffffffffff)) != known))
        return false;
    bool plain =
        to_copy && desc->bytes[offsetof(struct descriptor_head, kind)] == IPCCACHE_KIND_PLAIN;
    uint32_t selector =
        plain         ? HIT_PLAIN_SELECTOR
        : device >= 0 ? (uint32_t)device
                      : hit_ask_current(desc->bytes[offsetof(struct descriptor_head, backend)]);

    uint64_t key[2] = {hit_word_at(desc, offsetof(struct descriptor_head, key[0])),
                       hit_word_at(desc, offsetof(struct descriptor_head, key[1]))};
    struct lease *lease =
        hit_first(reader, LEASE_BY_KEY,
                  hit_export_hash(hit_word_at(desc, offsetof(struct descriptor, owner)),
                                  (uint32_t)hit_word_at(desc, offsetof(struct descriptor, slot))));
    for (;; lease = lease->chain[LEASE_BY_KEY]) {
        if (UNLIKELY(!lease))
            return false;
        if (LIKELY(lease->key[0] == key[0] && lease->key[1] == key[1] &&
                   lease->selector == selector))
            break;
    }

    uint64_t offset = hit_word_at(desc, offsetof(struct descriptor_head, offset));
    uint64_t size = hit_word_at(desc, offsetof(struct descriptor_head, size));
    uint32_t check = (uint32_t)hit_word_at(desc, offsetof(struct descriptor_head, range_check));
    uint64_t word;
    if (UNLIKELY(check != descriptor_range_check(key, offset, size) ||
                 !descriptor_range_fits(offset, size, lease->size) || !hit_take(lease, &word)))
        return false;
    hit_note(reader, lease);
    ref->ptr = plain ? NULL : lease->base + offset;
    ref->size = size;
    ref->opaque[0] = (uintptr_t)lease;
    ref->opaque[1] = hit_ref_seal((uintptr_t)lease, word);
    return true;
}

HIT_INLINE bool hit_acquire(ipccache_ref_t *ref, const ipccache_desc_t *desc, int device)
{
    return hit_descriptor(ref, desc, device, false);
}

HIT_INLINE bool hit_release(const ipccache_ref_t *ref)
{
    if (UNLIKELY(!hit_ref_is_sealed(ref)))
        return false;
    if (UNLIKELY(ref->opaque[0] == HIT_OWN_REF))
        return true;
    struct lease *lease = hit_ref_lease(ref);
    return hit_drop(lease, atomic_load_explicit(&lease->word, memory_order_relaxed),
                    ref->opaque[1] & LEASE_GENERATION);
}

HIT_INLINE bool hit_open(void **ptr, const void *handle)
{
    struct reader *reader = hit_this_reader();
    const struct backend *backend =
        host_is_handle(handle) ? &backend_host
                               : atomic_load_explicit(&hit_globals.gpu, memory_order_acquire);
    if (UNLIKELY(!reader || !backend))
        return false;
    uint32_t selector = hit_ask_current(backend->id);
    uint64_t words[BACKEND_HANDLE_WORDS];
#pragma GCC unroll 8
    for (size_t i = 0; i < BACKEND_HANDLE_WORDS; i++)
        words[i] = hit_word_at(handle, i * sizeof(uint64_t)) & backend->handle_mask[i];

    uint64_t hash = hit_handle_hash(words);
    for (struct lease *lease = hit_first(reader, LEASE_BY_KEY, hash);;
         lease = lease->chain[LEASE_BY_KEY]) {
        if (UNLIKELY(!lease))
            return false;
        if (UNLIKELY(lease->key[0] != hash || lease->selector != selector || !lease->handle))
            continue;
        uint64_t word;
        if (UNLIKELY(!hit_take(lease, &word)))
            return false;
        uint64_t differences = 0;
#pragma GCC unroll 8
        for (size_t i = 0; i < BACKEND_HANDLE_WORDS; i++)
            differences |= words[i] ^ lease->handle[i];
        if (UNLIKELY(differences)) {
            hit_undo(lease);
            return false;
        }
        hit_note(reader, lease);
        *ptr = lease->base;
        return true;
    }
}

HIT_INLINE bool hit_close(const void *ptr)
{
    struct reader *reader = hit_this_reader();
    if (UNLIKELY(!reader))
        return false;
    for (struct lease *lease = hit_first(reader, LEASE_BY_ADDRESS, hit_address_hash(ptr));;
         lease = lease->chain[LEASE_BY_ADDRESS]) {
        if (UNLIKELY(!lease))
            return false;
        if (UNLIKELY(lease->base != ptr))
            continue;
        uint64_t word = atomic_load_explicit(&lease->word, memory_order_relaxed);
        if (LIKELY(word & LEASE_COUNT))
            return hit_drop(lease, word, word & LEASE_GENERATION);
    }
}

#endif
