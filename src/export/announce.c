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

/* One runtime may lie on another, and its handle then begins with the lower one's. */
static bool announce_is_lower_handle(const struct export *export, const struct foreign *foreign)
{
    size_t bare = foreign->kind->backend->bare_handle_size;
    return bare && !export->kind->no_native_handle &&
           memcmp(export->share.handle, foreign->handle, bare) == 0;
}

static ipccache_status_t announce_check(const struct export *export, const struct foreign *foreign)
{
    const struct backend_range *memory = &export->memory;
    size_t size = foreign->given.size;
    bool legacy = !foreign->kind->no_native_handle;
    bool lower = legacy && announce_is_lower_handle(export, foreign);
    if (!lower && export->kind != foreign->kind)
        return error_set(IPCCACHE_ERR_INVALID, "the handle is for %s memory, and that at %p is %s",
                         foreign->kind->name, (void *)memory->base, export->kind->name);
    if (legacy && !lower && !announce_is_native(export, foreign))
        return error_set(IPCCACHE_ERR_INVALID, "that is not the handle of the allocation at %p",
                         (void *)memory->base);
    if (export->kind->chunked ? size != memory->size : size > memory->size)
        return error_set(IPCCACHE_ERR_INVALID, "`size` is %zu, and the %s at %p has %zu bytes",
                         size, export->kind->chunked ? "chunk" : "allocation", (void *)memory->base,
                         memory->size);
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t announce_publish(struct export *export, const struct foreign *foreign)
{
    ipccache_status_t status = announce_check(export, foreign);
    struct export *older = announced_export(foreign->link_key);
    if (status != IPCCACHE_SUCCESS || older == export)
        return status;
    if (older) /* its name has been given out again, so its memory has been freed */
        export_end(older, true);
    return announce_is_native(export, foreign) ? export_publish_native(export)
                                               : announcement_add(export, foreign->link_key);
}

ipccache_status_t export_announce(const void *ptr, const struct foreign *foreign)
{
    struct descriptor descriptor;
    ipccache_status_t status = export_repeat((ipccache_desc_t *)&descriptor, ptr, 1, export_range);
    if (status != IPCCACHE_SUCCESS)
        return status;
    exports_lock();
    struct export *export = export_at(descriptor.slot);
    status = export->tag == descriptor_tag(descriptor.head.key)
                 ? announce_publish(export, foreign)
                 : error_set(IPCCACHE_ERR_STALE, "another thread has freed or revoked the memory");
    if (exports.ending)
        holders_confirm();
    exports_unlock();
    return status;
}
