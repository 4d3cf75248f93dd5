/* A repeated export: a guess at the export from the address, checked by its tag and by the driver's
 * id for that address. It takes no lock and writes nothing shared. */
#include "base/process.h"
#include "export/hints.h"

enum {
    /* The usual descriptor, which ends with the third cache line of its export. */
    SHORT_DESCRIPTOR = offsetof(struct descriptor, handle) + IPCCACHE_HANDLE_SIZE,
    PREFETCH_DISTANCE = 4,
};

/* A wrong or missing hint only means the slow path. Drivers align allocations to 512 bytes. */
static inline size_t repeat_set_of(const void *ptr)
{
    return (uint32_t)((uintptr_t)ptr >> 9) % HINT_SETS;
}

typedef uint64_t word_pair __attribute__((vector_size(16), may_alias));

/* Two words at a time, which no atomic load gives. If the slot is being reused meanwhile, the
 * second reading of the tag says so, and the copy is thrown away. */
static inline __attribute__((no_sanitize("thread"))) word_pair
repeat_read_pair(const struct export *export, size_t at)
{
    return ((const volatile word_pair *)(const void *)export->words)[at / sizeof(word_pair)];
}

/* Gives the second reading of the tag. */
ALWAYS_INLINE uint64_t repeat_copy(const struct export *export, ipccache_desc_t *desc,
                                   uint64_t offset, uint64_t size)
{
    uint64_t length = READ(export->words[0]) >> 8 * offsetof(struct descriptor_head, length);
#pragma GCC unroll 16
    for (size_t at = 0; at < sizeof(*desc); at += sizeof(word_pair)) {
        word_pair words = {0};
        if (at < SHORT_DESCRIPTOR || UNLIKELY(length > SHORT_DESCRIPTOR))
            words = repeat_read_pair(export, at);
        memcpy(desc->bytes + at, &words, sizeof(words));
    }
    atomic_thread_fence(memory_order_acquire);
    uint64_t key[2] = {READ(export->words[WORD_OF(head.key[0])]),
                       READ(export->words[WORD_OF(head.key[1])])};
    descriptor_set_range(desc, key, offset, size);
    return READ(export->tag);
}

void repeat_describe(struct export *export, ipccache_desc_t *desc, const void *ptr, size_t size)
{
    (void)repeat_copy(export, desc, (uintptr_t)ptr - export->base, size);
    repeat_remember(export, ptr);
}

void repeat_remember(struct export *export, const void *ptr)
{
    hints_add(&exports.hints, repeat_set_of(ptr), export);
}

/* Exports lie in the order in which they were made, and programs repeat their order. */
static inline void repeat_prefetch(const struct export *export)
{
    uintptr_t later = PREFETCH_DISTANCE * sizeof(*export) + (uintptr_t)(export);
#pragma GCC unroll 4
    for (size_t at = 0; at < offsetof(struct export, words) + SHORT_DESCRIPTOR; at += CACHE_LINE)
        __builtin_prefetch((const void *)(later + at));
}

ALWAYS_INLINE bool repeat_try(ipccache_desc_t *desc, const void *ptr, size_t size, bool native)
{
    const struct hint_set *hints = READ(exports.hints);
    if (UNLIKELY(!hints || atomic_load_explicit(&process_exiting, memory_order_relaxed)))
        return false;
    const struct hint_set *set = &hints[repeat_set_of(ptr)];
    for (int way = 0; way < HINT_WAYS; way++) {
        const struct export *export = READ(set->ways[way]);
        if (UNLIKELY(!export))
            return false;
        uint64_t tag = READ(export->tag);
        const struct backend_kind *kind = READ(export->kind);
        uint64_t offset = (uintptr_t)ptr - READ(export->base);
        uint64_t whole = READ(export->words[WORD_OF(allocation_size)]);
        if (UNLIKELY(!tag || !descriptor_range_fits(offset, size, whole) ||
                     (!kind->maps && size != whole)))
            continue;
        repeat_prefetch(export);
        uint64_t id = READ(export->id);
        /* A hint outlives its export, and a region's may have taken the slot. */
        if (UNLIKELY(!READ(export->direct) || (native && !READ(export->native)) ||
                     (kind->on_device && (!id || kind->backend->identify(ptr) != id))))
            return false;
        return repeat_copy(export, desc, offset, size) == tag;
    }
    return false;
}

ipccache_status_t export_repeat(ipccache_desc_t *desc, const void *ptr, size_t size,
                                export_fn *otherwise)
{
    return LIKELY(desc && repeat_try(desc, ptr, size, false)) ? IPCCACHE_SUCCESS
                                                              : otherwise(desc, ptr, size, false);
}

bool export_repeat_native(ipccache_desc_t *desc, const void *ptr)
{
    return repeat_try(desc, ptr, 1, true);
}

bool repeat_find(ipccache_desc_t *desc, const void *ptr)
{
    return repeat_try(desc, ptr, 1, false);
}
