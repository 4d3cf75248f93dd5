/* The hit: a look-up in the thread's own index, and a count with no atomic operation. Each
 * function gives false when the slow path has to decide. If it has set *owed, its caller must pass
 * that to hit_undo(); a call from here would make every hit save registers. */
#ifndef IPCCACHE_IMPORT_HIT_H
#define IPCCACHE_IMPORT_HIT_H

#include "base/chain.h"
#include "base/compiler.h"
#include "ipc/foreign.h"

#include <stdatomic.h>

/* A lease starts out biased: its word is its thread's cache plus LEASE_BIASED, and that thread
 * keeps the count in own_count with plain stores. Any other thread first ends the bias, for good
 * (bias.c).
 *
 * From then on the word is the count times LEASE_ONE, plus the other flags. A hit adds first and
 * looks at the old word afterwards, which is quicker than a load and a swap. If the addition was
 * wrong it takes it back, so for a moment the count may be one too high, or -1. */
enum {
    LEASE_CLOSED = 1,  /* takes no more uses */
    LEASE_WATCHED = 2, /* whoever leaves its count at 0 must retire it */
    LEASE_BIASED = 4,
    LEASE_ONE = 8,
};

#define LEASE_MOST_OWN (UINT32_MAX / 2) /* a higher own_count ends the bias */
#define LEASE_COUNT_MOVED UINT32_MAX    /* own_count once there is no bias */

struct thread_cache;

/* One thread's claim on one alias. While its count is above 0 the alias, the mapping and the page
 * at tag_at all stay. It is never freed, so a stale ref can always be checked against it. */
struct lease {
    /* All that a hit touches. Only the lease's thread writes these, but for the atomic ones. */
    alignas(CACHE_LINE) _Atomic int64_t word;
    uint64_t key[2]; /* key[0] is from the descriptor or the hash; key[0] ^ key[1] is the tag */
    union {
        size_t size;
        uint64_t rest_of_hash; /* a handle's, which has no range to check */
    };
    const _Atomic uint64_t *tag_at;
    char *base;
    uint32_t selector;
    _Atomic uint32_t last_use;
    _Atomic uint32_t own_count;
    _Atomic uint32_t generation; /* how often it has been retired, so that an old ref fails */

    /* Its thread's alone. */
    alignas(CACHE_LINE) struct chain_link by_key;
    struct chain_link by_address; /* only for a native handle */

    /* Under the cache's lock. */
    struct alias *alias;       /* NULL once it is retired */
    struct lease *prev, *next; /* among the alias's, or among the thread's retired or spare ones */
    struct thread_cache *thread;
};
_Static_assert(sizeof(struct lease) == (size_t)2 * CACHE_LINE, "a hit touches one line");

ALWAYS_INLINE bool lease_is_in_use(const struct lease *lease)
{
    int64_t word = atomic_load_explicit(&lease->word, memory_order_acquire);
    return word & LEASE_BIASED ? atomic_load_explicit(&lease->own_count, memory_order_acquire) > 0
                               : word >= LEASE_ONE;
}

ALWAYS_INLINE int64_t lease_word_biased_to(const struct thread_cache *thread)
{
    return (intptr_t)thread + LEASE_BIASED;
}

ALWAYS_INLINE bool lease_is_biased_to(const struct lease *lease, const struct thread_cache *thread)
{
    return atomic_load_explicit(&lease->word, memory_order_relaxed) == lease_word_biased_to(thread);
}

ALWAYS_INLINE bool lease_word_is_idle(int64_t word)
{
    return word >= 0 && word < LEASE_ONE;
}

ALWAYS_INLINE bool lease_word_is_due(int64_t word)
{
    return lease_word_is_idle(word) && (word & LEASE_WATCHED);
}

enum {
    BLOCK_LEASES = 63
};

struct lease_block {
    struct lease leases[BLOCK_LEASES];
    struct lease_block *next;
};

/* A thread's leases. When the thread ends, the next new thread takes them over. */
struct thread_cache {
    alignas(CACHE_LINE) struct chain_table by_key;
    _Atomic uint64_t hits;
    struct chain_table by_address;

    /* Under the cache's lock, and past the line that a hit reads. */
    struct lease *retired, *spare;
    struct thread_cache *next, *next_unused;
};

enum {
    HIT_BACKENDS = 8 /* a power of two, so that a hit bounds a descriptor's byte with a mask */
};
_Static_assert((int)BACKEND_COUNT <= HIT_BACKENDS, "each back end has a slot");

/* What every hit reads and none writes. */
// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): misses write the line of `clock`
struct hit_globals {
    alignas(CACHE_LINE) uint64_t (*_Atomic current[HIT_BACKENDS])(void);
    _Atomic uint64_t cookie; /* random; tells our refs from garbage and a parent's */
    alignas(CACHE_LINE) uint64_t hash_key[HASH_NH_WORDS]; /* random, and fixed */
    uint64_t name_key[HASH_NH_WORDS];                     /* likewise, for foreign handles */
    alignas(CACHE_LINE) _Atomic uint32_t clock;           /* eviction's: ticks with each miss */
};

extern HIDDEN struct hit_globals hit_globals;
extern HIDDEN _Thread_local struct thread_cache *hit_thread;

/* Gives back a count that was taken for a hit which then failed its checks. Ignores NULL. */
void hit_undo(struct lease *lease);
/* The rare ends of hit_drop(). The first is for a lease that is biased, but not or no longer to
 * this thread; `stored` says that this thread has already lowered own_count. The second follows a
 * subtraction from `word` that was wrong, or the last of a watched lease. */
bool hit_unbias_and_drop(struct lease *lease, bool stored, bool may_close);
bool hit_finish_drop(struct lease *lease, int64_t word, bool may_close);

/* The selector says how the caller named the device: by ordinal, or as the current context. */
ALWAYS_INLINE uint32_t hit_current_selector(uint64_t token)
{
    return (uint32_t)token | UINT32_C(1) << 31;
}

ALWAYS_INLINE bool hit_selector_is_ordinal(uint32_t selector)
{
    return selector < hit_current_selector(0);
}

/* That of leases on memory that is not mapped, which a copy may hit and an acquire must not. */
#define HIT_COPY_SELECTOR UINT32_MAX

ALWAYS_INLINE uint32_t hit_ask_current(unsigned backend)
{
    uint64_t (*current)(void) =
        atomic_load_explicit(&hit_globals.current[backend % HIT_BACKENDS], memory_order_acquire);
    return hit_current_selector(current ? current() : 0);
}

/* The barrier keeps vector registers from being live across the look-up: older dynamic loaders
 * clobber them when a thread first touches the TLS of a library that came by dlopen. */
ALWAYS_INLINE struct thread_cache *hit_this_thread(void)
{
    struct thread_cache *thread = hit_thread;
    __asm__ volatile("" : "+r"(thread) : : "memory");
    return thread;
}

/* A ref's opaque[0] is its lease, and opaque[1] the lease's generation above a seal. The seal shows
 * that opaque[0] is a lease of this process, before it is read. */
ALWAYS_INLINE uint32_t hit_ref_seal(uint64_t lease)
{
    uint64_t cookie = atomic_load_explicit(&hit_globals.cookie, memory_order_relaxed);
    return (uint32_t)((lease ^ cookie) * HASH_GOLDEN >> 32);
}

ALWAYS_INLINE void hit_ref_fill(ipccache_ref_t *ref, const struct lease *lease)
{
    ref->opaque[0] = (uintptr_t)lease;
    uint64_t generation = atomic_load_explicit(&lease->generation, memory_order_relaxed);
    ref->opaque[1] = generation << 32 | hit_ref_seal((uintptr_t)lease);
}

ALWAYS_INLINE bool hit_ref_is_sealed(const ipccache_ref_t *ref)
{
    return (uint32_t)ref->opaque[1] == hit_ref_seal(ref->opaque[0]) && ref->opaque[0] != 0;
}

/* In opaque[0] of a ref to the process's own memory. */
enum {
    HIT_OWN_REF = 1
};

/* NULL if it has been retired since the ref was given. */
ALWAYS_INLINE struct lease *hit_ref_lease(const ipccache_ref_t *ref)
{
    struct lease *lease = (void *)(uintptr_t)ref->opaque[0];
    uint32_t generation = atomic_load_explicit(&lease->generation, memory_order_relaxed);
    return generation == ref->opaque[1] >> 32 ? lease : NULL;
}

/* Slots and addresses come at regular steps, which the table keeps apart as they are. */
ALWAYS_INLINE uint32_t hit_export_hash(uint64_t owner, uint32_t slot)
{
    return (uint32_t)owner + slot;
}

ALWAYS_INLINE uint32_t hit_address_hash(const void *ptr)
{
    return (uint32_t)((uintptr_t)ptr >> 9); /* drivers align to 512 bytes at least */
}

/* The hash stands for the handle, so its bytes need not be kept or compared. Back ends that open
 * the same handles have the same mask, and must not find each other's leases. */
ALWAYS_INLINE struct hash128 hit_handle_hash(const struct backend *backend, const void *handle)
{
    const uint64_t *mask = backend ? backend->handle_mask : NULL;
    if (LIKELY(!mask))
        return hash_nh(hit_globals.hash_key, NULL, handle);
    struct hash128 hash = hash_nh(hit_globals.hash_key, mask, handle);
    hash.word[0] ^= backend->id;
    return hash;
}

/* Gives false if the bias has ended meanwhile, and lease_missed_count() has to say whether the
 * store counted. The release order puts the use of the memory before whatever unmaps it. */
ALWAYS_INLINE bool hit_store_count(struct thread_cache *thread, struct lease *lease, uint32_t count)
{
    atomic_store_explicit(&lease->own_count, count, memory_order_release);
    atomic_signal_fence(memory_order_seq_cst); /* the membarrier in lease_unbias() does the rest */
    return lease_is_biased_to(lease, thread);
}

/* Takes a count, and only then reads the tag: without a count its page may be unmapped. */
ALWAYS_INLINE bool hit_take(struct thread_cache *thread, struct lease *lease, struct lease **owed)
{
    uint32_t count = atomic_load_explicit(&lease->own_count, memory_order_relaxed) + 1;
    atomic_signal_fence(memory_order_seq_cst); /* so a count that has moved is never added to */
    bool counted = LIKELY(lease_is_biased_to(lease, thread))
                       ? hit_store_count(thread, lease, count) && count <= LEASE_MOST_OWN
                       : !(atomic_fetch_add(&lease->word, LEASE_ONE) & LEASE_CLOSED);
    if (UNLIKELY(!counted || atomic_load_explicit(lease->tag_at, memory_order_acquire) !=
                                 (lease->key[0] ^ lease->key[1]))) {
        *owed = lease;
        return false;
    }
    uint32_t now = atomic_load_explicit(&hit_globals.clock, memory_order_relaxed);
    atomic_store_explicit(&lease->last_use, now, memory_order_relaxed);
    uint64_t hits = atomic_load_explicit(&thread->hits, memory_order_relaxed);
    atomic_store_explicit(&thread->hits, hits + 1, memory_order_relaxed);
    return true;
}

/* False if there was no count to give back. `thread` may be NULL. */
ALWAYS_INLINE bool hit_drop(struct thread_cache *thread, struct lease *lease, bool may_close)
{
    if (LIKELY(lease_is_biased_to(lease, thread))) {
        uint32_t count = atomic_load_explicit(&lease->own_count, memory_order_relaxed);
        return LIKELY(count > 0) && (LIKELY(hit_store_count(thread, lease, count - 1)) ||
                                     hit_unbias_and_drop(lease, true, may_close));
    }
    if (UNLIKELY(atomic_load_explicit(&lease->word, memory_order_relaxed) & LEASE_BIASED))
        return hit_unbias_and_drop(lease, false, may_close);
    int64_t word = atomic_fetch_sub_explicit(&lease->word, LEASE_ONE, memory_order_release);
    return LIKELY(word == LEASE_ONE || word >= (int64_t)2 * LEASE_ONE) ||
           hit_finish_drop(lease, word, may_close);
}

/* Checks the magic and the major version; only then is the rest known to be there. */
ALWAYS_INLINE bool hit_is_descriptor(const ipccache_desc_t *desc)
{
    const uint64_t known = DESCRIPTOR_MAGIC | (uint64_t)DESCRIPTOR_MAJOR << 32;
    return (word_at(desc, 0) & UINT64_C(0xffffffffff)) == known;
}

/* copy_only: the descriptor is of memory that is not mapped, and a copy is asking. */
ALWAYS_INLINE bool hit_descriptor(ipccache_ref_t *ref, const ipccache_desc_t *desc, int device,
                                  bool copy_only, struct lease **owed)
{
    struct thread_cache *thread = hit_this_thread();
    if (UNLIKELY(!thread || device < IPCCACHE_CURRENT_DEVICE || !hit_is_descriptor(desc)))
        return false;
    uint32_t selector =
        copy_only     ? HIT_COPY_SELECTOR
        : device >= 0 ? (uint32_t)device
                      : hit_ask_current(desc->bytes[offsetof(struct descriptor_head, backend)]);

    uint64_t key[2] = {word_at(desc, offsetof(struct descriptor_head, key[0])),
                       word_at(desc, offsetof(struct descriptor_head, key[1]))};
    struct lease *lease =
        chain_first(&thread->by_key,
                    hit_export_hash(word_at(desc, offsetof(struct descriptor, owner)),
                                    (uint32_t)word_at(desc, offsetof(struct descriptor, slot))));
    while (LIKELY(lease) && UNLIKELY(lease->key[0] != key[0] || lease->key[1] != key[1] ||
                                     lease->selector != selector))
        lease = lease->by_key.next;

    uint64_t offset = word_at(desc, offsetof(struct descriptor_head, offset));
    uint64_t size = word_at(desc, offsetof(struct descriptor_head, size));
    uint32_t check = (uint32_t)word_at(desc, offsetof(struct descriptor_head, range_check));
    if (UNLIKELY(!lease || check != descriptor_range_check(key, offset, size) ||
                 !descriptor_range_fits(offset, size, lease->size) ||
                 !hit_take(thread, lease, owed)))
        return false;
    ref->ptr = copy_only ? NULL : lease->base + offset;
    ref->size = size;
    hit_ref_fill(ref, lease);
    return true;
}

/* This one has no slow path: false means that the ref is not held. may_close: it is the program's
 * own call, which closes a CLOSE_IN_RELEASE mapping itself, and with IPCCACHE_ENABLE=n any. */
ALWAYS_INLINE bool hit_release(const ipccache_ref_t *ref, bool may_close)
{
    struct thread_cache *thread = hit_this_thread();
    if (UNLIKELY(!hit_ref_is_sealed(ref)))
        return false;
    if (UNLIKELY(ref->opaque[0] == HIT_OWN_REF))
        return true;
    struct lease *lease = hit_ref_lease(ref);
    return LIKELY(lease) && hit_drop(thread, lease, may_close);
}

ALWAYS_INLINE struct lease *hit_find_handle(const struct thread_cache *thread, struct hash128 hash,
                                            uint32_t selector)
{
    struct lease *lease = chain_first(&thread->by_key, (uint32_t)hash.word[0]);
    while (LIKELY(lease) &&
           UNLIKELY(lease->key[0] != hash.word[0] || lease->rest_of_hash != hash.word[1] ||
                    lease->selector != selector))
        lease = lease->by_key.next;
    return lease;
}

/* `backend` is NULL for handles that have no mask and no context to ask for. */
ALWAYS_INLINE bool hit_open(void **ptr, const void *handle, const struct backend *backend,
                            struct lease **owed)
{
    struct thread_cache *thread = hit_this_thread();
    if (UNLIKELY(!thread))
        return false;
    uint32_t selector = backend ? hit_ask_current(backend->id) : hit_current_selector(0);
    struct lease *lease = hit_find_handle(thread, hit_handle_hash(backend, handle), selector);
    if (UNLIKELY(!lease || !hit_take(thread, lease, owed)))
        return false;
    *ptr = lease->base;
    return true;
}

/* Covers all that a foreign handle's key does. */
ALWAYS_INLINE struct hash128 hit_foreign_hash(const struct backend *backend,
                                              const ipccache_foreign_t *given)
{
    const uint64_t name[HASH_NH_WORDS] = {(uint64_t)given->type << 32 | given->backend, given->size,
                                          given->owner, given->id};
    struct hash128 hash = hash_nh(hit_globals.name_key, NULL, name);
    if (foreign_has_fd(given->type))
        return hash;
    unsigned char room[IPCCACHE_HANDLE_SIZE];
    struct hash128 bytes = hit_handle_hash(given->type == IPCCACHE_FOREIGN_LEGACY ? backend : NULL,
                                           foreign_handle(given, backend, room));
    return (struct hash128){{hash.word[0] ^ bytes.word[0], hash.word[1] ^ bytes.word[1]}};
}

/* The size of the mapping under a lease whose count the caller holds. */
size_t hit_mapping_size(const struct lease *lease);

ALWAYS_INLINE bool hit_foreign(ipccache_ref_t *ref, const ipccache_foreign_t *given, int device,
                               struct lease **owed)
{
    struct thread_cache *thread = hit_this_thread();
    const struct backend *backend = backend_listed(given->backend);
    if (UNLIKELY(!thread || !backend || device < IPCCACHE_CURRENT_DEVICE ||
                 !backend_is_usable(backend) ||
                 (unsigned)given->type - 1 >= IPCCACHE_FOREIGN_POOL_FABRIC ||
                 !foreign_is_named(given) || !(given->handle || foreign_has_fd(given->type))))
        return false;
    uint32_t selector = device >= 0 ? (uint32_t)device : hit_ask_current(given->backend);
    struct lease *lease = hit_find_handle(thread, hit_foreign_hash(backend, given), selector);
    if (UNLIKELY(!lease || !hit_take(thread, lease, owed)))
        return false;
    ref->ptr = lease->base;
    ref->size = LIKELY(given->size) ? given->size : hit_mapping_size(lease);
    hit_ref_fill(ref, lease);
    return true;
}

ALWAYS_INLINE bool hit_close(const void *ptr)
{
    struct thread_cache *thread = hit_this_thread();
    if (UNLIKELY(!thread))
        return false;
    for (struct lease *lease = chain_first(&thread->by_address, hit_address_hash(ptr));
         LIKELY(lease); lease = lease->by_address.next)
        if (LIKELY(lease->base == ptr && hit_drop(thread, lease, true)))
            return true;
    return false;
}

#endif
