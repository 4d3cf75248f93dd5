/* A repeated export: a guess at the record from the address, checked by its tag and by the driver's
 * id for that address. It takes no lock and writes nothing shared. */
#include "base/process.h"
#include "export/internal.h"

#define WORD_OF(member) (offsetof(struct descriptor, member) / sizeof(uint64_t))

/* A wrong or missing guess only means the slow path. Neighbours within 2 MiB, which is how drivers
 * hand out small allocations, get neighbouring cells and so share cache lines and pages. */
static inline size_t hint_for(const void *ptr)
{
    uintptr_t address = (uintptr_t)ptr;
    return ((address >> 9) + ((address >> 21) * HASH_GOLDEN >> 45)) % HINTS;
}

void repeat_remember(const void *ptr, struct record *record)
{
    atomic_store_explicit(&exports.hints[hint_for(ptr)], record, memory_order_release);
}

/* Each is an acquire, so that the second reading of the tag cannot come before it. */
#define READ(field) atomic_load_explicit(&(field), memory_order_acquire)

void repeat_describe(const struct record *record, ipccache_desc_t *desc, const void *ptr,
                     size_t size)
{
#pragma GCC unroll 32
    for (size_t i = 0; i < DESCRIPTOR_WORDS; i++) {
        uint64_t word = READ(record->words[i]);
        memcpy(desc->bytes + i * sizeof(word), &word, sizeof(word));
    }
    uint64_t key[2] = {READ(record->words[WORD_OF(head.key[0])]),
                       READ(record->words[WORD_OF(head.key[1])])};
    uint64_t offset = (uintptr_t)ptr - READ(record->base);
    uint32_t check = descriptor_range_check(key, offset, size);
    memcpy(desc->bytes + offsetof(struct descriptor_head, offset), &offset, sizeof(offset));
    memcpy(desc->bytes + offsetof(struct descriptor_head, size), &size, sizeof(size));
    memcpy(desc->bytes + offsetof(struct descriptor_head, range_check), &check, sizeof(check));
}

bool export_repeat(ipccache_desc_t *desc, const void *ptr, size_t size, bool native)
{
    struct record *_Atomic *hints = READ(exports.hints);
    const struct record *record = hints ? READ(hints[hint_for(ptr)]) : NULL;
    if (!record)
        return false;
    uint64_t tag = READ(record->tag);
    uint64_t flags = READ(record->flags);
    uint64_t offset = (uintptr_t)ptr - READ(record->base);
    uint64_t whole = READ(record->words[WORD_OF(allocation_size)]);
    if (native)
        size = 1;
    if (!tag || (flags & RECORD_CHUNKED) || !descriptor_range_fits(offset, size, whole) ||
        (native && !(flags & RECORD_NATIVE)) || ((flags & RECORD_EXACT) && size != whole) ||
        atomic_load_explicit(&process_exiting, memory_order_relaxed))
        return false;
    if ((flags & RECORD_ASK) && backend_chosen()->identify(ptr) != READ(record->id))
        return false;
    repeat_describe(record, desc, ptr, size);
    return READ(record->tag) == tag;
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
