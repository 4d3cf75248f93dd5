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

struct export *announcement_find(struct hash128 key)
{
    struct announcement *found;
    HASH_FIND(hh, exports.announced, &key, sizeof(key), found);
    return found ? found->export : NULL;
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

ipccache_status_t announcement_add(struct export *export, struct hash128 key)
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
