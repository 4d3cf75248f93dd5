/* Ids for ROCr's allocations, which have none of their own.
 *
 * A later allocation often has an earlier one's address and size, and in dma-buf mode its handle
 * too. So an id also covers the number of watched allocations freed so far. An allocation keeps the
 * id that it has when it is first watched; until then nothing depends on that. */
#include "backend/hsa/runtime.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/hash.h"

#include <stdlib.h>

struct watched {
    const void *base;
    uint64_t id;
    UT_hash_handle hh;
};

static struct {
    pthread_mutex_t lock; /* a leaf, never held in ROCr */
    struct watched *by_base;
    uint64_t frees;
} ids;
FORK_ZEROES(ids);

static struct watched *ids_find(const void *base)
{
    struct watched *found;
    HASH_FIND_PTR(ids.by_base, &base, found);
    return found;
}

uint64_t hsa_id_of(const struct rocr_pointer_info *info)
{
    pthread_mutex_lock(&ids.lock);
    const struct watched *watched = ids_find(info->agent_base);
    uint64_t fields[] = {(uintptr_t)info->agent_base, info->bytes, ids.frees};
    uint64_t id = watched ? watched->id : hash64(fields, sizeof(fields), 0) >> 1 | 1;
    pthread_mutex_unlock(&ids.lock);
    return id;
}

static bool ids_add(const struct backend_memory *memory)
{
    struct watched *made = malloc(sizeof(*made));
    if (!made)
        return false;
    *made = (struct watched){.base = memory->base, .id = memory->id};
    pthread_mutex_lock(&ids.lock);
    bool known = ids_find(made->base) != NULL;
    if (!known)
        HASH_ADD_PTR(ids.by_base, base, made);
    bool added = !known && HASH_ADDED(hh, made);
    pthread_mutex_unlock(&ids.lock);
    if (!added)
        free(made);
    return known || added;
}

static void ids_forget(const void *base)
{
    pthread_mutex_lock(&ids.lock);
    struct watched *watched = ids_find(base);
    if (watched)
        HASH_DELETE(hh, ids.by_base, watched);
    ids.frees++;
    pthread_mutex_unlock(&ids.lock);
    free(watched);
}

static void ids_report_free(void *base, void *freed)
{
    ((backend_free_fn *)freed)(base);
    ids_forget(base);
}

/* It fails without the callback, since polling could not tell the memory from its successor. */
ipccache_status_t hsa_watch(const struct backend_memory *memory, struct backend_share *share,
                            backend_free_fn *freed)
{
    if (!ids_add(memory))
        return error_no_memory();
    int code = rocr_watch(&hsa.rocr, memory->base, ids_report_free, (void *)freed);
    if (code != 0)
        ids_forget(memory->base);
    share->free_is_reported = true;
    return hsa_check("hsa_amd_register_deallocation_callback", code);
}
