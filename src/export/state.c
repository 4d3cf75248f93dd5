/* Every change to the state of an export or an attachment. */
#include "base/assert.h"
#include "base/fork.h"
#include "base/process.h"
#include "export/internal.h"

#include <stdlib.h>

struct exports exports;

void export_init(void)
{
    clock_init_condition(&exports.changed);
}

static void export_after_fork(void)
{
    /* The table of blocks is large, and untouched in a process that exports nothing. */
    fork_abandon(&exports, exports.blocks[0] ? sizeof(exports) : offsetof(struct exports, blocks));
    export_init();
}
FORK_CALLS(export_after_fork);

static void export_assert_invariants(const struct export *export)
{
    bool live = export->state == EXPORT_LIVE;
    bool in_tree = export->state != EXPORT_UNUSED && export->state != EXPORT_DEAD;
    unsigned holders = 0;
    for (int state = 0; state < HOLDER_STATES; state++)
        holders += export->holders[state];
    ASSERT(export->tag == (live ? descriptor_tag(export->descriptor.head.key) : 0));
    ASSERT((holders > 0) == (export->attachments != NULL));
    ASSERT(in_tree || (!export->attachments && export->pins == 0));
    ASSERT(!live || !(export->freed || export->awaited || export->unsure));
    ASSERT(!export->native || !export->kind->no_native_handle);
    ASSERT((exports.totals.ended.count > 0) == (exports.trees[TREE_ENDED] != NULL));
    ASSERT((exports.totals.live.count > 0) ==
           (exports.trees[TREE_MAPPED] || exports.trees[TREE_COPIED]));
}

static struct range **export_live_tree(const struct export *export)
{
    return &exports.trees[export->kind->maps ? TREE_MAPPED : TREE_COPIED];
}

/* What the export adds to the bytes of a tree that it is not in. Runs of chunks overlap, and each
 * chunk counts once. */
static uint64_t export_bytes_beyond(const struct export *export, enum export_tree tree)
{
    const struct backend_range *memory = &export->memory;
    uint64_t bytes = memory->size;
    for (size_t i = 0; export->kind->chunked && i < memory->count; i++) {
        const struct backend_memory *chunk = &memory->parts[i];
        const struct export *other = NULL;
        while ((other = export_next(tree, chunk->base, 1, other)) != NULL &&
               !(other->kind == export->kind && backend_range_has(&other->memory, chunk)))
            continue;
        bytes -= other ? chunk->size : 0;
    }
    return bytes;
}

/* The states follow each other in a ring. */
static void export_advance(struct export *export, enum export_state state)
{
    ASSERT(state == (export->state == EXPORT_DEAD ? EXPORT_UNUSED : export->state + 1));
    export->state = state;
    switch (state) {
    case EXPORT_LIVE:
        LL_DELETE(exports.unused, export);
        exports.totals.live.count++;
        exports.totals.live.bytes += export_bytes_beyond(export, TREE_MAPPED);
        range_insert(export_live_tree(export), &export->node);
        break;
    case EXPORT_ENDING:
        range_remove(export_live_tree(export), &export->node);
        if (export_is_registered(export))
            range_remove(&exports.registered, &export->registered_node);
        exports.totals.live.count--;
        exports.totals.live.bytes -= export_bytes_beyond(export, TREE_MAPPED);
        LL_PREPEND(exports.ending, export);
        exports.totals.ended.count++;
        exports.totals.ended.bytes += export_bytes_beyond(export, TREE_ENDED);
        range_insert(&exports.trees[TREE_ENDED], &export->node);
        break;
    case EXPORT_DRAINING:
        LL_DELETE(exports.ending, export);
        break;
    case EXPORT_DEAD:
        range_remove(&exports.trees[TREE_ENDED], &export->node);
        exports.totals.ended.count--;
        exports.totals.ended.bytes -= export_bytes_beyond(export, TREE_ENDED);
        LL_PREPEND(exports.dead, export);
        break;
    case EXPORT_UNUSED:
        announcements_free(export->announcements);
        export->announcements = NULL;
        LL_DELETE(exports.dead, export);
        LL_PREPEND(exports.unused, export); /* used again first, to keep the liveness page small */
        break;
    }
    export_assert_invariants(export);
}

/* Ends every change to an export that is in a tree. */
static void export_settle(struct export *export)
{
    export_assert_invariants(export);
    if (export->state == EXPORT_DRAINING && !export->attachments && export->pins == 0 &&
        (export->freed || !export->unsure)) {
        exports.unsure_freed |= export->unsure;
        export_advance(export, EXPORT_DEAD);
    }
    monitor_update(export);
    if (export->state != EXPORT_LIVE)
        pthread_cond_broadcast(&exports.changed);
}

void exports_lock(void)
{
    pthread_mutex_lock(&exports.lock);
}

void exports_begin_driver_call(struct driver_call *call, uintptr_t start, uintptr_t end)
{
    *call = (struct driver_call){.start = start, .end = end};
    DL_APPEND(exports.driver_calls, call);
    pthread_mutex_unlock(&exports.lock);
}

void exports_end_driver_call(struct driver_call *call)
{
    exports_lock();
    DL_DELETE(exports.driver_calls, call);
    pthread_cond_broadcast(&exports.changed);
}

void exports_unlock(void)
{
    for (struct export *export; (export = exports.dead) != NULL;) {
        struct backend_range memory = export->memory;
        struct backend_share share = export->share;
        export_advance(export, EXPORT_UNUSED);
        struct driver_call call;
        exports_begin_driver_call(&call, export->node.start, export->node.end);
        backend_range_unshare(&memory, &share);
        exports_end_driver_call(&call);
    }
    pthread_mutex_unlock(&exports.lock);
}

struct export *export_at(uint32_t slot)
{
    struct export_block *block =
        slot < PAGE_SLOTS ? exports.blocks[slot / MONITOR_BLOCK_SIZE] : NULL;
    return block ? &block->exports[slot % MONITOR_BLOCK_SIZE] : NULL;
}

struct export *export_by_key(struct hash128 key)
{
    struct export *export;
    HASH_FIND(hh, exports.by_key, &key, sizeof(key), export);
    return export;
}

struct export *export_by_handle(struct hash128 key)
{
    struct export *announced = announcement_find(key);
    return announced ? announced : export_by_key(key);
}

struct hash128 export_range_key(const void *base, size_t size)
{
    return (struct hash128){{(uintptr_t)base, size}};
}

struct export *export_next(enum export_tree tree, const void *ptr, size_t size,
                           const struct export *after)
{
    struct range *node = range_next(exports.trees[tree], (uintptr_t)ptr, (uintptr_t)ptr + size,
                                    after ? &after->node : NULL);
    return node ? CONTAINER_OF(node, struct export, node) : NULL;
}

static ipccache_status_t exports_add_block(void)
{
    if (exports.block_count == PAGE_SLOTS / MONITOR_BLOCK_SIZE)
        return error_set(IPCCACHE_ERR_NO_RESOURCES,
                         "the limit of %d exports in a process is reached; free or revoke some",
                         PAGE_SLOTS);
    struct export_block *block = aligned_alloc(alignof(struct export_block), sizeof(*block));
    if (!block)
        return error_no_memory();
    memset(block, 0, sizeof(*block));
    for (uint32_t i = MONITOR_BLOCK_SIZE; i-- > 0;) {
        block->exports[i].slot = exports.block_count * MONITOR_BLOCK_SIZE + i;
        LL_PREPEND(exports.unused, &block->exports[i]);
    }
    exports.blocks[exports.block_count++] = block;
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t export_set_key(struct export *export, struct hash128 key)
{
    export->key = key;
    HASH_ADD(hh, exports.by_key, key, sizeof(key), export);
    return HASH_ADDED(hh, export) ? IPCCACHE_SUCCESS : error_no_memory();
}

/* Takes a live export out of sight: of holders first, then of later exports. */
static void export_unpublish(struct export *export)
{
    export->tag = 0;
    presence_withdraw(&export->presence);
    announcements_withdraw(export);
    if (export->native || !export->kind->maps)
        HASH_DELETE(hh, exports.by_key, export);
}

static size_t export_part_size(const struct backend_range *memory)
{
    for (size_t i = 1; i < memory->count; i++)
        if (memory->parts[i].size != memory->parts->size ||
            memory->parts[i].device != memory->parts->device)
            return 0;
    return memory->parts->size;
}

ipccache_status_t export_add(const struct backend_range *memory, const struct backend_share *share,
                             struct descriptor *descriptor, struct export **added)
{
    ipccache_status_t status = exports.unused ? IPCCACHE_SUCCESS : exports_add_block();
    if (status != IPCCACHE_SUCCESS)
        return status;
    struct export *export = *added = exports.unused;
    memset(&export->pins, 0, sizeof(*export) - offsetof(struct export, pins));
    export->native = export->direct = export->registered = false;
    export->kind = memory->kind;
    descriptor->slot = export->slot;
    descriptor_fill(descriptor, memory, share);
    if (!memory->kind->maps)
        status = export_set_key(export, export_range_key(memory->base, memory->size));
    if (status != IPCCACHE_SUCCESS)
        return status;
    status = presence_publish(&export->presence, descriptor);
    if (status != IPCCACHE_SUCCESS) {
        export_unpublish(export);
        return status;
    }
    descriptor_seal(descriptor);

    export->memory = *memory;
    export->share = *share;
    export->base = export->node.start = (uintptr_t)memory->base;
    export->node.end = export->node.start + memory->size;
    export->id = memory->count == 1 ? memory->parts->id : 0;
    export->device = memory->parts->device;
    export->part_size = export_part_size(memory);
    for (size_t i = 0; i < sizeof(*descriptor) / sizeof(uint64_t); i++)
        atomic_store_explicit(&export->words[i], word_at(descriptor, 8 * i), memory_order_release);
    export->tag = descriptor_tag(descriptor->head.key);
    export_advance(export, EXPORT_LIVE);
    if (memory->kind->maps) /* nothing but a region says that other memory is still there */
        locate_remember(export);
    monitor_start(export);
    return IPCCACHE_SUCCESS;
}

ipccache_status_t export_publish_native(struct export *export)
{
    ASSERT(export->state == EXPORT_LIVE && !export->native);
    struct hash128 key = descriptor_handle_key(export->kind->backend, export->share.handle);
    struct export *older = export_by_key(key);
    if (older) /* its native handle has been given out again, so its memory has been freed */
        export_end(older, true);
    ipccache_status_t status = export_set_key(export, key);
    if (status != IPCCACHE_SUCCESS)
        return status;
    status = presence_publish_link(&export->presence, key);
    if (status == IPCCACHE_SUCCESS)
        export->native = exports.any_native = true;
    else
        HASH_DELETE(hh, exports.by_key, export);
    return status;
}

void client_send_ended(struct client *client, uint32_t slot, uint64_t serial, bool awaited)
{
    channel_post(&client->peer.channel,
                 &(struct wire_message){.header = wire_header(WIRE_ENDED),
                                        .slot = slot,
                                        .serial = serial,
                                        .sender = process_id(),
                                        .first = awaited ? 0 : WIRE_UNHURRIED});
}

static void export_notify_holders(const struct export *export)
{
    for (const struct attachment *at = export->attachments; at; at = at->next)
        client_send_ended(at->client, export->slot, at->serial, export->awaited);
}

void export_end(struct export *export, bool freed)
{
    if (export->state == EXPORT_LIVE) {
        export_unpublish(export);
        export_advance(export, EXPORT_ENDING);
        export->awaited = !freed; /* a revoke goes on to wait */
        export_notify_holders(export);
    }
    export->freed |= freed;
    export_settle(export);
}

void export_mark_direct(struct export *export)
{
    export->direct = true;
}

void export_add_registration(struct export *export)
{
    ASSERT(export->state == EXPORT_LIVE);
    if (export->registrations++ > 0)
        return;
    export->registered_node = (struct range){.start = export->node.start, .end = export->node.end};
    range_insert(&exports.registered, &export->registered_node);
    export->registered = true;
    locate_remember(export);
    export_settle(export);
}

void export_remove_registration(struct export *export)
{
    ASSERT(export->state == EXPORT_LIVE && export_is_registered(export));
    if (--export->registrations > 0)
        return;
    range_remove(&exports.registered, &export->registered_node);
    export->registered = false;
    if (export->kind->monitor == MONITOR_NONE && !export->direct)
        export_end(export, false);
    else
        monitor_start(export);
}

struct export *export_registered_at(const void *ptr)
{
    struct range *node = range_next(exports.registered, (uintptr_t)ptr, (uintptr_t)ptr + 1, NULL);
    return node ? CONTAINER_OF(node, struct export, registered_node) : NULL;
}

void exports_end_range(const void *ptr, size_t size, bool freed)
{
    for (enum export_tree tree = 0; tree < EXPORT_TREES; tree++)
        EXPORT_FOREACH (export, tree, ptr, size)
            export_end(export, freed);
}

void export_range_freed(const void *ptr, size_t size)
{
    exports_lock();
    exports_end_range(ptr, size, true);
    if (exports.ending || exports.dead)
        poller_wake();
    pthread_mutex_unlock(&exports.lock);
}

void exports_start_draining(void)
{
    bool checked = false;
    for (struct export *export; (export = exports.ending) != NULL;) {
        /* A holder that cannot find us opens a self-contained handle all the same. */
        if (export->share.self_contained || export->announcements) {
            if (!checked)
                presence_check();
            checked = true;
            export->unsure = presence_was_missing(&export->presence);
        }
        export_advance(export, EXPORT_DRAINING);
        export_settle(export);
    }
}

void export_hurry(struct export *export)
{
    ASSERT(export->state == EXPORT_ENDING || export->state == EXPORT_DRAINING);
    if (export->awaited)
        return;
    export->awaited = true;
    export_notify_holders(export);
}

void export_rule_out_untracked(struct export *export)
{
    export->unsure = false;
    export_settle(export);
}

void export_pin(struct export *export)
{
    export->pins++;
    export_assert_invariants(export);
}

void export_unpin(struct export *export)
{
    ASSERT(export->pins > 0);
    export->pins--;
    export_settle(export);
}

/* A range tree serves as the index by serial, because inserting into one cannot fail. */
static struct range attachment_node(uint64_t serial)
{
    return (struct range){.start = serial & INT64_MAX, .end = (serial & INT64_MAX) + 1};
}

void attachment_add(struct attachment *attachment, struct export *export, struct client *client,
                    uint64_t serial)
{
    *attachment = (struct attachment){.export = export,
                                      .client = client,
                                      .serial = serial,
                                      .state = HOLDER_SILENT,
                                      .node = attachment_node(serial)};
    DL_APPEND(export->attachments, attachment);
    range_insert(&client->attachments, &attachment->node);
    export->holders[HOLDER_SILENT]++;
    export_settle(export);
}

struct attachment *attachment_find(const struct client *client, uint64_t serial)
{
    struct range wanted = attachment_node(serial);
    struct range *node = range_next(client->attachments, wanted.start, wanted.end, NULL);
    return node ? CONTAINER_OF(node, struct attachment, node) : NULL;
}

void attachment_update(struct attachment *attachment, enum holder_state state, uint32_t closure)
{
    attachment->export->holders[attachment->state]--;
    attachment->export->holders[state]++;
    attachment->state = state;
    attachment->closure = closure;
    export_settle(attachment->export);
}

void attachment_remove(struct attachment *attachment)
{
    struct export *export = attachment->export;
    DL_DELETE(export->attachments, attachment);
    range_remove(&attachment->client->attachments, &attachment->node);
    export->holders[attachment->state]--;
    free(attachment);
    export_settle(export);
}
