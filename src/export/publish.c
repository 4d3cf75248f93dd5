/* Exporting when no guess served: find the range's record, or make it. */
#include "base/process.h"
#include "export/internal.h"

#include <stdlib.h>

struct wish {
    ipccache_desc_t *desc;
    const char *ptr;
    size_t size;
    bool native;
};

/* A record of chunks serves only ranges that touch its first and its last: if it reached further,
 * the free of a chunk outside the range would make the range's descriptors stale. */
static bool serves(const struct record *record, const struct wish *wish)
{
    const struct export_memory *memory = &record->memory;
    size_t offset = (uintptr_t)wish->ptr - (uintptr_t)memory->base;
    if (!record_is_live(record) || !descriptor_range_fits(offset, wish->size, memory->size))
        return false;
    if (record->flags & RECORD_EXACT)
        return wish->size == memory->size;
    return offset < memory->parts[0].size &&
           wish->ptr + wish->size > memory->parts[memory->count - 1].base;
}

static ipccache_status_t check_native(ipccache_kind_t kind)
{
    if (kind == IPCCACHE_KIND_DEVICE || kind == IPCCACHE_KIND_HOST)
        return IPCCACHE_SUCCESS;
    return error_set(IPCCACHE_ERR_UNSUPPORTED, "%s has no native handle; use ipc_handle_export%s",
                     kind == IPCCACHE_KIND_PLAIN ? "plain host memory" : "VMM or pool memory",
                     kind == IPCCACHE_KIND_PLAIN ? ", or allocate it with ipccache_host_alloc"
                                                 : "");
}

static ipccache_status_t publish_native(struct record *record)
{
    ipccache_status_t status = check_native(record->memory.parts->kind);
    if (status != IPCCACHE_SUCCESS || (record->flags & RECORD_NATIVE))
        return status;
    record->handle_key = descriptor_handle_key(record->memory.backend, record->share.handle);
    /* Equal bytes mean that the other allocation has been freed, wherever it was. */
    struct record *older;
    HASH_FIND(hh, exports.by_handle, &record->handle_key, sizeof(record->handle_key), older);
    if (older) {
        record_end(older, true);
        holders_confirm();
    }
    HASH_ADD(hh, exports.by_handle, handle_key, sizeof(record->handle_key), record);
    if (!HASH_ADDED(hh, record))
        return error_no_memory();
    status = presence_add_link(record);
    if (status != IPCCACHE_SUCCESS) {
        HASH_DELETE(hh, exports.by_handle, record);
        return status;
    }
    exports.any_native = true;
    record->flags |= RECORD_NATIVE;
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t grant(struct record *record, const struct wish *wish)
{
    ipccache_status_t status = wish->native ? publish_native(record) : IPCCACHE_SUCCESS;
    if (status == IPCCACHE_SUCCESS) {
        repeat_describe(record, wish->desc, wish->ptr, wish->size);
        repeat_remember(wish->ptr, record);
    }
    return status;
}

/* False if the range has no record, or the one it had is of memory that has been freed. */
static bool export_again(const struct wish *wish, ipccache_status_t *status)
{
    exports_lock();
    struct record *record = NULL;
    while ((record = record_overlapping(wish->ptr, 1, record)) != NULL && !serves(record, wish))
        continue;
    enum record_health health = HEALTH_INTACT;
    if (record && (record->flags & RECORD_ASK)) {
        record->pins++;
        pthread_mutex_unlock(&exports.lock);
        health = record_examine(record);
        exports_lock();
        if (health == HEALTH_FREED) {
            record_end(record, true);
            holders_confirm();
        }
        record_unpin(record);
    }
    bool found = record && record_is_live(record);
    if (found && health == HEALTH_UNKNOWN)
        *status = error_set(IPCCACHE_ERR_DRIVER,
                            "the driver cannot say whether %p is still allocated, as after a GPU "
                            "fault",
                            (const void *)wish->ptr);
    else if (found)
        *status = grant(record, wish);
    exports_unlock();
    return found;
}

/* Whether `now`, which has just been described, shows that a record's memory has been freed. */
static bool is_replaced(const struct export_memory *old, const struct export_memory *now)
{
    bool was_plain = old->parts->kind == IPCCACHE_KIND_PLAIN;
    if (now->parts->kind == IPCCACHE_KIND_PLAIN) /* only its first byte has been looked at */
        return !was_plain && old->base <= now->base;
    if (was_plain)
        return true;
    for (size_t i = 0, j = 0; i < old->count && j < now->count;) {
        const struct backend_memory *a = &old->parts[i];
        const struct backend_memory *b = &now->parts[j];
        if (a->base < b->base + b->size && b->base < a->base + a->size &&
            (a->id != b->id || a->base != b->base || a->size != b->size))
            return true;
        if (a->base + a->size <= b->base + b->size)
            i++;
        else
            j++;
    }
    return false;
}

static void end_replaced(const struct export_memory *memory)
{
    exports_lock();
    for (struct record *record = NULL;
         (record = record_overlapping(memory->base, memory->size, record)) != NULL;)
        if (is_replaced(&record->memory, memory))
            record_end(record, true);
    if (exports.lists[RECORD_ENDING])
        holders_confirm();
    exports_unlock();
}

static void go_live(struct record *record, struct descriptor *descriptor)
{
    const struct export_memory *memory = &record->memory;
    ipccache_kind_t kind = memory->parts->kind;
    descriptor->head.backend = (uint8_t)memory->backend->id;
    descriptor->head.kind = (uint8_t)kind;
    descriptor->head.flags =
        (uint8_t)((record->tracked ? DESCRIPTOR_TRACKED : 0) |
                  (record->share.self_contained ? DESCRIPTOR_SELF_CONTAINED : 0));
    descriptor->head.handle_size = (uint8_t)record->share.handle_size;
    descriptor->slot = record->slot;
    descriptor->owner = process_id();
    descriptor->allocation_size = memory->size;
    descriptor->dir_mark = dir_mark();
    descriptor->stamp = record->stamp = (uint32_t)(memory->parts->id ^ memory->parts->id >> 32);
    memcpy(descriptor->handle, record->share.handle, record->share.handle_size);
    descriptor_seal(descriptor);

    uint64_t words[DESCRIPTOR_WORDS];
    memcpy(words, descriptor, sizeof(words));
    for (size_t i = 0; i < DESCRIPTOR_WORDS; i++)
        atomic_store_explicit(&record->words[i], words[i], memory_order_release);
    bool on_gpu = memory->backend != &backend_host;
    record->base = (uintptr_t)memory->base;
    record->id = memory->parts->id;
    record->flags = (unsigned)memory->backend->id << RECORD_BACKEND_SHIFT |
                    (on_gpu ? RECORD_ASK : 0U) | (kind == IPCCACHE_KIND_PLAIN ? RECORD_EXACT : 0U) |
                    (memory->count > 1 ? RECORD_CHUNKED : 0U) |
                    (descriptor->head.length > SHORT_DESCRIPTOR ? RECORD_LONG : 0U);
    record->tag = descriptor_tag(record->key);
    record->range.start = (uintptr_t)memory->base;
    record->range.end = record->range.start + memory->size;
    range_insert(&exports.ranges, &record->range);

    /* The vendor forbids asking about a pool pointer that may have been freed. */
    bool polled = record->polled = on_gpu && kind != IPCCACHE_KIND_POOL;
    size_t others =
        polled ? exports.counts[RECORD_QUIET] + exports.counts[RECORD_WATCHED] : exports_live();
    if (others == 0)
        poller_ring();
    record_move(record, polled ? RECORD_QUIET : RECORD_UNPOLLED);
}

/* Takes over the memory's parts and the share, also on failure. */
static ipccache_status_t add_record(const struct export_memory *memory, struct backend_share *share,
                                    struct descriptor *descriptor, const struct wish *wish)
{
    uint64_t *key = descriptor->head.key;
    while (descriptor_tag(key) == 0)
        process_random(key, sizeof(descriptor->head.key));
    exports_lock();
    struct record *record;
    ipccache_status_t status = record_new(&record);
    if (status != IPCCACHE_SUCCESS) {
        exports_unlock();
        record_unshare(memory, share);
        return status;
    }
    record->memory = *memory;
    record->share = *share;
    memcpy(record->key, key, sizeof(record->key));
    status = presence_add(record);
    if (status == IPCCACHE_SUCCESS) {
        go_live(record, descriptor);
        status = grant(record, wish);
    } else {
        record_move(record, RECORD_DEAD);
    }
    exports_unlock();
    return status;
}

static ipccache_status_t export_first(const struct wish *wish)
{
    struct export_memory memory;
    ipccache_status_t status = export_describe(wish->ptr, wish->size, &memory);
    if (status != IPCCACHE_SUCCESS)
        return status;
    end_replaced(&memory);
    if (memory.remedy)
        status = error_set(IPCCACHE_ERR_UNSUPPORTED, "%s", memory.remedy);
    else if (wish->native)
        status = check_native(memory.parts->kind);

    struct descriptor descriptor = {0};
    struct backend_share share = {0};
    if (status == IPCCACHE_SUCCESS)
        status = memory.backend->device_uuid(memory.parts->device, descriptor.uuid);
    if (status == IPCCACHE_SUCCESS)
        status = memory.kind->share(memory.parts, memory.count, &share);
    if (status == IPCCACHE_SUCCESS)
        return add_record(&memory, &share, &descriptor, wish);
    free(memory.parts);
    return status;
}

ipccache_status_t export_range(ipccache_desc_t *desc, const void *ptr, size_t size, bool native)
{
    const struct wish wish = {desc, ptr, size, native};
    if (!gate_enter())
        return gate_closed_error();
    ipccache_status_t status;
    if (!export_again(&wish, &status)) {
        pthread_mutex_lock(&exports.making);
        if (!export_again(&wish, &status))
            status = export_first(&wish);
        pthread_mutex_unlock(&exports.making);
    }
    gate_leave();
    return status;
}
