/* Importing pointers into other processes' pools. That memory belongs to no context, and no call
 * here waits for the GPU.
 *
 * A pointer is imported once, and counted here: the driver does not count a repeated import, and
 * NVIDIA means to change that. Access is granted by pool, so that is counted as well. */
#include "backend/cuda/pool.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/hash.h"

#include <stdlib.h>
#include <string.h>

/* Has no padding, as all of it is hashed. */
struct import_key {
    uint64_t owner;
    struct cuda_pool_handle handle;
};

struct import {
    struct import_key key;
    char *base;
    size_t size;
    uint64_t id; /* its buffer id; BACKEND_ID_UNKNOWN if the driver did not say */
    int home;    /* the device that has access whatever is granted; -1 if there is none */
    enum {
        IMPORT_MAPPED,
        IMPORT_IN_DOUBT, /* its free has failed, and may or may not have taken effect */
        IMPORT_FREED     /* out of the tables, and kept only for its mappings' sake */
    } state;
    struct cuda_imported_pool *pool;
    size_t mappings;
    UT_hash_handle by_key, by_base;
};

enum {
    STATE_IMPORT,
    STATE_DEVICES /* a bit for each device that this mapping was granted to */
};

/* Under the pool lock, as is each import. That lock is held across the driver's calls, or a free
 * could unmap an address that another thread has just imported again. */
static struct {
    struct import *by_key, *by_base;
} table;
FORK_ZEROES(table);

static bool import_index(struct import *import)
{
    HASH_ADD(by_key, table.by_key, key, sizeof(import->key), import);
    if (!HASH_ADDED(by_key, import))
        return false;
    HASH_ADD(by_base, table.by_base, base, sizeof(import->base), import);
    if (HASH_ADDED(by_base, import))
        return true;
    HASH_DELETE(by_key, table.by_key, import);
    return false;
}

static void import_unindex(struct import *import)
{
    HASH_DELETE(by_key, table.by_key, import);
    HASH_DELETE(by_base, table.by_base, import);
    import->state = IMPORT_FREED;
}

/* Finds out what became of a free that failed. False if the driver cannot say. */
static bool import_settle_doubt(struct import *import)
{
    if (import->state != IMPORT_IN_DOUBT)
        return true;
    uint64_t id = cuda_identify_strictly(import->base);
    if (id == BACKEND_ID_UNKNOWN)
        return false;
    if (id == import->id || (id != 0 && import->id == BACKEND_ID_UNKNOWN))
        import->state = IMPORT_MAPPED;
    else
        import_unindex(import);
    return true;
}

/* Takes over what the driver has just imported. NULL if there is no memory. */
static struct import *import_add(const struct backend_request *request,
                                 const struct import_key *key, struct cuda_imported_pool *pool,
                                 char *base)
{
    /* An allocation that was freed without a revoke lends its import to the next at its address. */
    struct import *import;
    HASH_FIND(by_base, table.by_base, &base, sizeof(base), import);
    if (import && import->state == IMPORT_MAPPED)
        return import;
    /* Whether or not an old import's failed free took effect, the address is the new one's now. */
    if (import)
        import_unindex(import);

    struct backend_memory memory;
    (void)cuda_query(base, &memory);
    if (!memory.id)
        memory =
            (struct backend_memory){.size = request->size, .id = BACKEND_ID_UNKNOWN, .device = -1};
    /* The query gives a visible device also for memory that lies on a hidden one. */
    bool at_home = request->uuid && memory.device == cuda_device_of(request->uuid);
    import = malloc(sizeof(*import));
    if (import)
        *import = (struct import){.key = *key,
                                  .base = base,
                                  .size = memory.size,
                                  .id = memory.id,
                                  .home = at_home ? memory.device : -1,
                                  .pool = pool};
    if (!import || !import_index(import)) {
        free(import);
        cuda_log_failure(cuda_pool_free(request->ctx, base, false), "freeing a pool pointer");
        return NULL;
    }
    pool->pointers++;
    return import;
}

static ipccache_status_t import_free(const struct backend_context *ctx, struct import *import,
                                     bool background)
{
    if (!import_settle_doubt(import))
        return error_set(
            IPCCACHE_ERR_DRIVER,
            "the free of a pool pointer has failed, and the driver cannot say whether it "
            "is still mapped, as after a GPU fault");
    if (import->state == IMPORT_FREED)
        return IPCCACHE_SUCCESS;
    CUresult result = cuda_pool_free(ctx, import->base, background);
    if (result == CUDA_SUCCESS || result == CUDA_ERROR_DEINITIALIZED) {
        import_unindex(import);
        return IPCCACHE_SUCCESS;
    }
    import->state = IMPORT_IN_DOUBT;
    (void)import_settle_doubt(import);
    return import->state == IMPORT_FREED ? IPCCACHE_SUCCESS
                                         : cuda_check(result, "freeing a pool pointer");
}

/* Takes away one mapping. If that fails, the mapping still counts, and it can be called again. */
static ipccache_status_t import_drop(const struct backend_context *ctx, struct import *import,
                                     bool background)
{
    ipccache_status_t status =
        import->mappings == 1 ? import_free(ctx, import, background) : IPCCACHE_SUCCESS;
    if (status != IPCCACHE_SUCCESS || --import->mappings > 0)
        return status;
    import->pool->pointers--;
    cuda_pool_destroy_if_due(import->pool, background);
    free(import);
    return IPCCACHE_SUCCESS;
}

static struct import *import_of(const struct backend_mapping *mapping)
{
    return (struct import *)(uintptr_t)mapping->state[STATE_IMPORT];
}

static CUresult import_grant(struct backend_mapping *mapping, int device, bool enable)
{
    const struct import *import = import_of(mapping);
    uint64_t bit = UINT64_C(1) << device;
    if (device == import->home || enable == ((mapping->state[STATE_DEVICES] & bit) != 0))
        return CUDA_SUCCESS;
    size_t *grants = &import->pool->grants[device];
    CUresult result = CUDA_SUCCESS;
    CUmemAccessDesc access = cuda_access(device, enable);
    if (*grants == (enable ? 0 : 1))
        result = cuda.cuMemPoolSetAccess(import->pool->handle, &access, 1);
    if (enable && result != CUDA_SUCCESS)
        return result;
    *grants = enable ? *grants + 1 : *grants - 1;
    mapping->state[STATE_DEVICES] ^= bit;
    return result;
}

/* Tries each imported pool that the pointer may be of. The driver refuses it for a wrong one. *pool
 * is the last that was tried. */
static CUresult import_pointer(struct import_key *key, struct cuda_imported_pool **pool,
                               CUdeviceptr *address)
{
    cuda_pool_complete_frees(); /* or one might yet unmap the new import */
    CUresult result = CUDA_ERROR_INVALID_VALUE;
    for (struct cuda_imported_pool *next;
         result == CUDA_ERROR_INVALID_VALUE &&
         (next = cuda_pool_find(key->owner, key->handle.pool, *pool)) != NULL;
         *pool = next)
        result = cuda.cuMemPoolImportPointer(address, next->handle, &key->handle.pointer);
    return result;
}

/* NULL and *status on failure. */
static struct import *import_get(const struct backend_request *request, ipccache_status_t *status,
                                 enum backend_refusal *refusal)
{
    struct import_key key = {.owner = cuda_pool_owner(request)};
    memcpy(&key.handle, request->handle, sizeof(key.handle));
    for (bool asked = request->stage == BACKEND_STAGE_REST;; asked = true) {
        struct import *import;
        HASH_FIND(by_key, table.by_key, &key, sizeof(key), import);
        /* If the doubt remains, importing the pointer again is what settles it. */
        if (import && import_settle_doubt(import) && import->state == IMPORT_MAPPED)
            return import;
        struct cuda_imported_pool *pool = NULL;
        CUdeviceptr address = 0;
        CUresult result = import_pointer(&key, &pool, &address);
        if (result == CUDA_SUCCESS) {
            pool->used = true;
            import = import_add(request, &key, pool, cuda_pointer(address));
            *status = import ? IPCCACHE_SUCCESS : error_no_memory();
            return import;
        }
        if ((asked && pool) || result != CUDA_ERROR_INVALID_VALUE) {
            *status = cuda_check_open(result, "cuMemPoolImportPointer", request, refusal);
            /* With no mapping of it, nothing would start the timer for its expiry. */
            if (pool && !pool->tracked && pool->pointers == 0) {
                pool->unwanted = true;
                cuda_pool_destroy_if_due(pool, true);
            }
            return NULL;
        }
        /* If there was a pool, its owner has destroyed it, and a new one has the same handle. */
        if (pool && key.handle.pool != CUDA_POOL_UNKNOWN) {
            pool->replaced = true;
            pool->unwanted = true;
            cuda_pool_destroy_if_due(pool, false);
        }
        *status = cuda_pool_import(request, key.handle.pool, refusal);
        if (*status != IPCCACHE_SUCCESS)
            return NULL;
    }
}

/* The pointer needs nothing from the owner, and a try that is never repeated must not leave it
 * imported, so it is left to the caller. */
static ipccache_status_t import_open_ahead(const struct backend_request *request,
                                           enum backend_refusal *refusal)
{
    struct cuda_pool_handle handle;
    memcpy(&handle, request->handle, sizeof(handle));
    ipccache_status_t status = cuda_pool_find(cuda_pool_owner(request), handle.pool, NULL)
                                   ? IPCCACHE_SUCCESS
                                   : cuda_pool_import(request, handle.pool, refusal);
    return status == IPCCACHE_SUCCESS ? IPCCACHE_ERR_AGAIN : status;
}

static ipccache_status_t import_open(const struct backend_request *request,
                                     struct backend_mapping *mapping, enum backend_refusal *refusal)
{
    ipccache_status_t status;
    struct import *import = import_get(request, &status, refusal);
    if (!import)
        return status;
    import->mappings++;
    mapping->base = import->base;
    mapping->size = request->size;
    mapping->state[STATE_IMPORT] = (uintptr_t)import;
    if (import->size >= request->size) {
        status = cuda_check_open(import_grant(mapping, request->ctx->device, true),
                                 "cuMemPoolSetAccess", request, refusal);
    } else {
        *refusal = BACKEND_REFUSED_OWNER;
        status = error_set(IPCCACHE_ERR_BUSY,
                           "a smaller pool allocation at the same address is still mapped; release "
                           "it, and have the owner revoke pool memory before it frees it");
    }
    if (status != IPCCACHE_SUCCESS) {
        struct error cause = *error_last();
        mapping->left_over = import_drop(request->ctx, import, false) != IPCCACHE_SUCCESS;
        error_restore(&cause);
    }
    return status;
}

ipccache_status_t cuda_pool_open(const struct backend_request *request,
                                 struct backend_mapping *mapping, enum backend_refusal *refusal)
{
    if (request->handle_size != sizeof(struct cuda_pool_handle))
        return error_set(IPCCACHE_ERR_INVALID, "a CUDA pool handle has %zu bytes, not %zu",
                         sizeof(struct cuda_pool_handle), request->handle_size);
    if (!request->source && request->extra_size < sizeof(CUmemFabricHandle))
        return error_set(IPCCACHE_ERR_UNREACHABLE,
                         "a pool with no fabric handle comes from its owner, which is out of "
                         "reach; both processes need the same IPCCACHE_DIR, and IPCCACHE_TRACK=y");
    struct cuda_scope scope;
    ipccache_status_t status = cuda_enter_context(&scope, request->ctx);
    if (status != IPCCACHE_SUCCESS)
        return status;
    cuda_pool_lock();
    status = request->stage == BACKEND_STAGE_AHEAD ? import_open_ahead(request, refusal)
                                                   : import_open(request, mapping, refusal);
    cuda_pool_unlock();
    cuda_leave(&scope);
    return status;
}

ipccache_status_t cuda_pool_set_peer(const struct backend_context *ctx,
                                     struct backend_mapping *mapping, int peer, bool enable)
{
    (void)ctx;
    struct cuda_scope scope;
    cuda_relax(&scope);
    cuda_pool_lock();
    CUresult result = import_grant(mapping, peer, enable);
    cuda_pool_unlock();
    cuda_leave(&scope);
    return cuda_check_access(result, "cuMemPoolSetAccess", peer);
}

enum backend_closure cuda_pool_close(const struct backend_context *ctx,
                                     struct backend_mapping *mapping, bool background)
{
    cuda_gdr_unpin(mapping);
    gate_halt_if_outlived();
    /* The closing thread has other owners waiting for it. */
    if (!background) {
        cuda_pool_lock();
    } else if (!cuda_pool_lock_unless_stuck()) {
        (void)error_set(IPCCACHE_ERR_BUSY, "another thread is stuck in a driver call about a pool");
        return BACKEND_CLOSE_DEFERRED;
    }
    struct cuda_scope scope;
    cuda_relax(&scope);
    for (int device = 0; mapping->state[STATE_DEVICES] != 0; device++)
        (void)import_grant(mapping, device, false); /* Access left over harms nothing. */
    ipccache_status_t status = import_drop(ctx, import_of(mapping), background);
    cuda_pool_unlock();
    gate_halt_if_outlived();
    cuda_leave(&scope);
    if (status != IPCCACHE_SUCCESS)
        return BACKEND_CLOSE_FAILED;
    return mapping->left_over ? BACKEND_LOST : BACKEND_CLOSED;
}
