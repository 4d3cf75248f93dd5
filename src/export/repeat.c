/* A repeated export: a guess at the record from the address, checked by its tag and by the driver's
 * id for that address. It takes no lock and writes nothing shared. */
#include "base/process.h"
#include "export/internal.h"

#define WORD_OF(member) (offsetof(struct descriptor, member) / sizeof(uint64_t))

/* A wrong or missing guess only means the slow path. Drivers align allocations to 512 bytes. */
static inline size_t set_for(const void *ptr)
{
    return ((uintptr_t)ptr >> 9) % HINT_SETS;
}

void repeat_remember(const void *ptr, struct record *record)
{
    struct hint_set *set = &exports.hints[set_for(ptr)];
    struct record *moved = record;
    for (int way = 0; way < HINT_WAYS && (way == 0 || moved != record); way++)
        moved = atomic_exchange(&set->ways[way], moved);
}

/* Each is an acquire, so that the second reading of the tag cannot come before it. */
#define READ(field) atomic_load_explicit(&(field), memory_order_acquire)

typedef uint64_t pair __attribute__((vector_size(16), may_alias));

/* A pair of words at a time, which no atomic load gives. If the record is being reused meanwhile,
 * the second reading of its tag says so, and the copy is thrown away. */
static inline __attribute__((no_sanitize("thread"))) pair read_pair(const struct record *record,
                                                                    size_t at)
{
    return ((const volatile pair *)(const void *)record->words)[at / sizeof(pair)];
}

static inline __attribute__((always_inline)) void describe(const struct record *record,
                                                           uint64_t flags, ipccache_desc_t *desc,
                                                           uint64_t offset, uint64_t size)
{
#pragma GCC unroll 16
    for (size_t at = 0; at < sizeof(*desc); at += sizeof(pair)) {
        pair words = {0};
        if (at < SHORT_DESCRIPTOR || UNLIKELY(flags & RECORD_LONG))
            words = read_pair(record, at);
        memcpy(desc->bytes + at, &words, sizeof(words));
    }
    atomic_thread_fence(memory_order_acquire);
    uint64_t key[2] = {READ(record->words[WORD_OF(head.key[0])]),
                       READ(record->words[WORD_OF(head.key[1])])};
    uint32_t check = descriptor_range_check(key, offset, size);
    memcpy(desc->bytes + offsetof(struct descriptor_head, offset), &offset, sizeof(offset));
    memcpy(desc->bytes + offsetof(struct descriptor_head, size), &size, sizeof(size));
    memcpy(desc->bytes + offsetof(struct descriptor_head, range_check), &check, sizeof(check));
}

void repeat_describe(const struct record *record, ipccache_desc_t *desc, const void *ptr,
                     size_t size)
{
    describe(record, record->flags, desc, (uintptr_t)ptr - record->base, size);
}

/* Records lie in the order of their first export, and programs repeat their order. */
static inline void fetch_ahead(const struct record *record)
{
    enum {
        RECORDS_AHEAD = 4
    };
    uintptr_t later = (uintptr_t)record + RECORDS_AHEAD * sizeof(*record);
#pragma GCC unroll 4
    for (size_t at = 0; at < offsetof(struct record, words) + SHORT_DESCRIPTOR; at += CACHE_LINE)
        __builtin_prefetch((const void *)(later + at));
}

bool export_repeat(ipccache_desc_t *desc, const void *ptr, size_t size, bool native)
{
    const struct hint_set *hints = READ(exports.hints);
    if (UNLIKELY(!hints || atomic_load_explicit(&process_exiting, memory_order_relaxed)))
        return false;
    const struct hint_set *set = &hints[set_for(ptr)];
    for (int way = 0; way < HINT_WAYS; way++) {
        const struct record *record = READ(set->ways[way]);
        if (UNLIKELY(!record))
            return false;
        uint64_t tag = READ(record->tag);
        uint64_t flags = READ(record->flags);
        uint64_t offset = (uintptr_t)ptr - READ(record->base);
        uint64_t whole = READ(record->words[WORD_OF(allocation_size)]);
        if (UNLIKELY(!tag || !descriptor_range_fits(offset, size, whole) ||
                     ((flags & RECORD_EXACT) && size != whole)))
            continue;
        fetch_ahead(record);
        if (UNLIKELY(
                (flags & RECORD_CHUNKED) || (native && !(flags & RECORD_NATIVE)) ||
                ((flags & RECORD_ASK) &&
                 backend_listed((flags >> RECORD_BACKEND_SHIFT) % BACKEND_COUNT)->identify(ptr) !=
                     READ(record->id))))
            return false;
        describe(record, flags, desc, offset, size);
        return READ(record->tag) == tag;
    }
    return false;
}

ipccache_status_t export_own_descriptor(const struct descriptor *descriptor, void **ptr)
{
    const struct record *record = record_at(descriptor->slot);
    uint64_t tag = descriptor_tag(descriptor->head.key);
    if (record && READ(record->tag) == tag) {
        uintptr_t address = READ(record->base) + descriptor->head.offset;
        uint64_t whole = READ(record->words[WORD_OF(allocation_size)]);
        if (READ(record->tag) == tag) {
            if (descriptor->allocation_size != whole)
                return error_set(IPCCACHE_ERR_INVALID,
                                 "the descriptor is damaged: its size is not its allocation's");
            *ptr = (void *)address;
            return IPCCACHE_SUCCESS;
        }
    }
    return error_set(IPCCACHE_ERR_STALE,
                     "this process has freed or revoked the memory; export it again");
}
