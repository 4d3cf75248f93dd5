/* Imports from other processes' stream-ordered pools, for any vendor that has them. */
#include "backend/common/pools.h"

#include "base/error.h"
#include "base/hash.h"
#include "base/process.h"

#include <pthread.h>
#include <stdlib.h>

struct pool {
    uint64_t owner, name;
    void *handle;
    bool forgotten; /* goes with its last import */
    size_t imports;
    size_t grants[BACKEND_MAX_DEVICES]; /* how many mappings each device must reach */
    struct pool *prev, *next;
};

struct import {
    struct pools_pointer pointer;
    struct pool *pool;
    size_t mappings;
    UT_hash_handle by_base;
};

enum {
    STATE_IMPORT,
    STATE_DEVICES /* a bit for each device that this mapping was granted to */
};

static struct {
    /* Guards all of the above. Held across the driver's calls, none of which waits for the GPU:
     * else a free could unmap an address that another thread has just imported again. */
    pthread_mutex_t lock;
    struct pool *pools;
    struct import *imports;
} table = {.lock = PTHREAD_MUTEX_INITIALIZER};

static struct pool *pool_find(uint64_t owner, uint64_t name)
{
    struct pool *pool;
    DL_FOREACH (table.pools, pool)
        if (pool->owner == owner && pool->name == name && !pool->forgotten)
            break;
    return pool;
}

static void pool_drop_if_done(const struct pools_driver *driver, struct pool *pool)
{
    if (!pool->forgotten || pool->imports > 0)
        return;
    driver->destroy_pool(pool->handle);
    DL_DELETE(table.pools, pool);
    free(pool);
}

/* NULL and *status on failure. Drops the lock while it waits for the owner. */
static struct pool *pool_import(const struct pools_driver *driver,
                                const struct backend_request *request, uint64_t name,
                                ipccache_status_t *status, enum backend_refusal *refusal)
{
    struct backend_part part;
    pthread_mutex_unlock(&table.lock);
    *status = request->source->next(request->source, &part);
    pthread_mutex_lock(&table.lock);
    if (*status != IPCCACHE_SUCCESS)
        return NULL;
    struct pool *pool = pool_find(request->owner, name);
    if (pool)
        return pool;

    pool = calloc(1, sizeof(*pool));
    *status =
        pool ? driver->import_pool(request, &part, &pool->handle, refusal) : error_no_memory();
    if (!pool || *status != IPCCACHE_SUCCESS) {
        free(pool);
        return NULL;
    }
    pool->owner = request->owner;
    pool->name = name;
    DL_APPEND(table.pools, pool);
    return pool;
}

/* Counts one more mapping of what the driver has just imported. NULL if there is no memory. */
static struct import *import_hold(struct pool *pool, const struct pools_pointer *pointer)
{
    struct import *import;
    HASH_FIND(by_base, table.imports, &pointer->base, sizeof(pointer->base), import);
    if (!import) {
        import = calloc(1, sizeof(*import));
        if (!import)
            return NULL;
        import->pointer = *pointer;
        import->pool = pool;
        HASH_ADD(by_base, table.imports, pointer.base, sizeof(pointer->base), import);
        if (!HASH_ADDED(by_base, import)) {
            free(import);
            return NULL;
        }
        pool->imports++;
    }
    import->mappings++;
    return import;
}

static void import_drop(const struct pools_driver *driver, struct import *import)
{
    if (--import->mappings > 0)
        return;
    driver->free_pointer(import->pointer.base);
    HASH_DELETE(by_base, table.imports, import);
    import->pool->imports--;
    pool_drop_if_done(driver, import->pool);
    free(import);
}

static struct import *import_of(const struct backend_mapping *mapping)
{
    return (struct import *)(uintptr_t)mapping->state[STATE_IMPORT];
}

static ipccache_status_t grant(const struct pools_driver *driver, struct backend_mapping *mapping,
                               int device, bool enable)
{
    const struct import *import = import_of(mapping);
    uint64_t bit = UINT64_C(1) << device;
    if (device == import->pointer.home || enable == ((mapping->state[STATE_DEVICES] & bit) != 0))
        return IPCCACHE_SUCCESS;
    size_t *grants = &import->pool->grants[device];
    ipccache_status_t status = IPCCACHE_SUCCESS;
    if (*grants == (enable ? 0 : 1))
        status = driver->set_access(import->pool->handle, device, enable);
    if (enable && status != IPCCACHE_SUCCESS)
        return status;
    *grants = enable ? *grants + 1 : *grants - 1;
    mapping->state[STATE_DEVICES] ^= bit;
    return status;
}

static ipccache_status_t import_pointer(const struct pools_driver *driver,
                                        const struct backend_request *request, uint64_t name,
                                        struct pool **pool, struct pools_pointer *pointer,
                                        enum backend_refusal *refusal)
{
    *pool = pool_find(request->owner, name);
    ipccache_status_t status;
    if (*pool) {
        status = driver->import_pointer(request, (*pool)->handle, pointer, refusal);
        if (status != IPCCACHE_ERR_STALE)
            return status;
        /* The owner has destroyed that pool, and a new one has got its name. */
        (*pool)->forgotten = true;
        pool_drop_if_done(driver, *pool);
    }
    *pool = pool_import(driver, request, name, &status, refusal);
    return *pool ? driver->import_pointer(request, (*pool)->handle, pointer, refusal) : status;
}

static ipccache_status_t open_locked(const struct pools_driver *driver,
                                     const struct backend_request *request, uint64_t name,
                                     struct backend_mapping *mapping, enum backend_refusal *refusal)
{
    struct pool *pool;
    struct pools_pointer pointer = {0};
    ipccache_status_t status = import_pointer(driver, request, name, &pool, &pointer, refusal);
    if (status != IPCCACHE_SUCCESS || !pool)
        return status;
    struct import *import = import_hold(pool, &pointer);
    if (!import) {
        driver->free_pointer(pointer.base);
        return error_no_memory();
    }

    mapping->base = pointer.base;
    mapping->size = request->size;
    mapping->state[STATE_IMPORT] = (uintptr_t)import;
    if (pointer.size >= request->size) {
        status = grant(driver, mapping, request->place->device, true);
    } else {
        *refusal = BACKEND_REFUSED_OWNER;
        status = error_set(IPCCACHE_ERR_BUSY,
                           "a smaller pool allocation at the same address is still mapped; release "
                           "it, and have the owner revoke pool memory before it frees it");
    }
    if (status != IPCCACHE_SUCCESS)
        import_drop(driver, import);
    return status;
}

ipccache_status_t pools_open(const struct pools_driver *driver,
                             const struct backend_request *request, uint64_t name,
                             struct backend_mapping *mapping, enum backend_refusal *refusal)
{
    if (!request->source)
        return error_set(IPCCACHE_ERR_UNREACHABLE,
                         "a pool comes from its owner, which is out of reach; both processes need "
                         "the same IPCCACHE_DIR, and IPCCACHE_TRACK=y");
    pthread_mutex_lock(&table.lock);
    ipccache_status_t status = open_locked(driver, request, name, mapping, refusal);
    pthread_mutex_unlock(&table.lock);
    return status;
}

ipccache_status_t pools_set_access(const struct pools_driver *driver,
                                   struct backend_mapping *mapping, int device, bool enable)
{
    pthread_mutex_lock(&table.lock);
    ipccache_status_t status = grant(driver, mapping, device, enable);
    pthread_mutex_unlock(&table.lock);
    return status;
}

void pools_close(const struct pools_driver *driver, struct backend_mapping *mapping)
{
    pthread_mutex_lock(&table.lock);
    for (int device = 0; mapping->state[STATE_DEVICES] != 0; device++)
        (void)grant(driver, mapping, device, false); /* Access left over harms nothing. */
    import_drop(driver, import_of(mapping));
    pthread_mutex_unlock(&table.lock);
}

void pools_forget(const struct pools_driver *driver, uint64_t owner)
{
    struct pool *pool;
    struct pool *next;
    pthread_mutex_lock(&table.lock);
    DL_FOREACH_SAFE (table.pools, pool, next) {
        if (owner ? pool->owner == owner : pool->imports == 0)
            pool->forgotten = true;
        pool_drop_if_done(driver, pool);
    }
    pthread_mutex_unlock(&table.lock);
}

void pools_after_fork(void)
{
    process_abandon(&table, sizeof(table));
}
