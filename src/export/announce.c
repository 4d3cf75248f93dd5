/* Announcements: further links in the directory, by which holders of a foreign handle find the
 * export of its memory. */
#include "export/internal.h"

#include <stdlib.h>

enum {
    ANNOUNCEMENTS_PER_EXPORT = 64
};

struct announcement {
    struct hash128 key;
    struct export *export;
    struct presence_entry link;
    struct announcement *next; /* among the export's */
    UT_hash_handle hh;         /* in exports.announced, while the export is live */
};

struct export *announced_export(struct hash128 key)
{
    struct announcement *found;
    HASH_FIND(hh, exports.announced, &key, sizeof(key), found);
    return found ? found->export : export_by_key(key);
}

bool announced_under(const struct export *export, const uint64_t key[2])
{
    for (const struct announcement *at = export->announcements; at; at = at->next)
        if (memcmp(&at->key, key, sizeof(at->key)) == 0)
            return true;
    return false;
}

void announcements_withdraw(struct export *export)
{
    for (struct announcement *at = export->announcements; at; at = at->next) {
        presence_withdraw_further_link(&export->presence, &at->link);
        HASH_DELETE(hh, exports.announced, at);
    }
}

void announcements_free(struct announcement *first)
{
    struct announcement *at;
    struct announcement *next;
    LL_FOREACH_SAFE (first, at, next)
        free(at);
}

static ipccache_status_t announcement_add(struct export *export, struct hash128 key)
{
    struct announcement *made;
    int count;
    LL_COUNT(export->announcements, made, count);
    if (count == ANNOUNCEMENTS_PER_EXPORT)
        return error_set(IPCCACHE_ERR_NO_RESOURCES,
                         "this allocation has been announced in %d different ways, which is the "
                         "limit; keep its `id` and its handle the same",
                         ANNOUNCEMENTS_PER_EXPORT);
    made = malloc(sizeof(*made));
    if (!made)
        return error_no_memory();
    *made = (struct announcement){.key = key, .export = export};
    HASH_ADD(hh, exports.announced, key, sizeof(key), made);
    ipccache_status_t status =
        HASH_ADDED(hh, made) ? presence_publish_further_link(&export->presence, &made->link, key)
                             : error_no_memory();
    if (status == IPCCACHE_SUCCESS) {
        LL_PREPEND(export->announcements, made);
        exports.any_native = true;
        return IPCCACHE_SUCCESS;
    }
    if (HASH_ADDED(hh, made))
        HASH_DELETE(hh, exports.announced, made);
    free(made);
    return status;
}

static bool announce_is_native(const struct export *export, const struct foreign *foreign)
{
    if (export->kind != foreign->kind || export->kind->no_native_handle)
        return false;
    struct hash128 own = descriptor_handle_key(export->kind->backend, export->share.handle);
    return memcmp(&own, &foreign->link_key, sizeof(own)) == 0;
}

/* One runtime may lie on another, whose shorter handles then stand for its memory too. */
static bool announce_is_lower(const struct backend_range *memory, const struct foreign *foreign)
{
    return memory->kind != foreign->kind && foreign->kind->backend->bare_handle_size &&
           memory->kind->on_device && !memory->kind->no_native_handle;
}

static ipccache_status_t announce_check_memory(const struct backend_range *memory,
                                               const struct export_request *request)
{
    const struct foreign *foreign = request->foreign;
    size_t size = foreign->given.size;
    if (memory->kind != foreign->kind && !announce_is_lower(memory, foreign))
        return error_set(IPCCACHE_ERR_INVALID, "the handle is for %s memory, and that at %p is %s",
                         foreign->kind->name, (void *)memory->base, memory->kind->name);
    if (memory->kind->chunked ? size != memory->size : size > memory->size)
        return error_set(IPCCACHE_ERR_INVALID, "`size` is %zu, and the %s at %p has %zu bytes",
                         size, memory->kind->chunked ? "chunk" : "allocation", (void *)memory->base,
                         memory->size);
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t announce_check_handle(const struct export *export,
                                               const struct foreign *foreign)
{
    size_t bare = foreign->kind->backend->bare_handle_size;
    bool right = announce_is_lower(&export->memory, foreign)
                     ? memcmp(export->share.handle, foreign->handle, bare) == 0
                     : export->kind->no_native_handle || announce_is_native(export, foreign);
    return right ? IPCCACHE_SUCCESS
                 : error_set(
                       IPCCACHE_ERR_INVALID,
                       "that is not the handle of the allocation at %p, as ipc_handle_get gives it",
                       (void *)export->memory.base);
}

static ipccache_status_t announce_grant(struct export *export, const struct export_request *request)
{
    const struct foreign *foreign = request->foreign;
    export_mark_direct(export);
    struct export *older = announced_export(foreign->link_key);
    ipccache_status_t status = announce_check_memory(&export->memory, request);
    if (status != IPCCACHE_SUCCESS || older == export)
        return status;
    status = announce_check_handle(export, foreign);
    if (status != IPCCACHE_SUCCESS)
        return status;
    if (older) /* its name has been given out again, so its memory has been freed */
        export_end(older, true);
    return announce_is_native(export, foreign) ? export_publish_native(export)
                                               : announcement_add(export, foreign->link_key);
}

ipccache_status_t export_announce(const void *ptr, const struct foreign *foreign)
{
    return export_obtain(&(struct export_request){.ptr = ptr,
                                                  .size = 1,
                                                  .foreign = foreign,
                                                  .check = announce_check_memory,
                                                  .grant = announce_grant});
}
