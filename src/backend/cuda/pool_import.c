/* Importing other processes' stream-ordered memory. It belongs to no context, and no call here
 * waits for the GPU.
 *
 * A pool is imported once, and kept until its owner is forgotten. A pointer is imported once too,
 * and counted here: the driver does not count a repeated import, and NVIDIA means to change that.
 * Access is granted by pool, so that is counted as well. */
#include "backend/cuda/internal.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/hash.h"
#include "base/process.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct pool {
    uint64_t owner, name;
    CUmemoryPool handle;
    bool forgotten; /* goes with its last import */
    size_t imports;
    size_t grants[BACKEND_MAX_DEVICES]; /* how many mappings each device must reach */
    struct pool *prev, *next;
};

/* Has no padding, as all of it is hashed. */
struct import_key {
    uint64_t owner;
    struct cuda_pool_handle handle;
};

struct import {
    struct import_key key;
    char *base;
    size_t size;
    int home; /* the device that has access whatever is granted */
    struct pool *pool;
    size_t mappings;
    UT_hash_handle by_key, by_base;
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
    struct import *by_key, *by_base;
} table = {.lock = PTHREAD_MUTEX_INITIALIZER};

void cuda_pool_lock(void)
{
    pthread_mutex_lock(&table.lock);
}

void cuda_pool_unlock(void)
{
    pthread_mutex_unlock(&table.lock);
}

static struct pool *pool_find(uint64_t owner, uint64_t name)
{
    struct pool *pool;
    DL_FOREACH (table.pools, pool)
        if (pool->owner == owner && pool->name == name && !pool->forgotten)
            break;
    return pool;
}

static void pool_drop_if_done(struct pool *pool)
{
    if (!pool->forgotten || pool->imports > 0 || process_exiting)
        return;
    cuda_log_failure(cuda.cuMemPoolDestroy(pool->handle), "cuMemPoolDestroy");
    DL_DELETE(table.pools, pool);
    free(pool);
}

static int lowest_free_fd(int any_open_fd)
{
    int fd = fcntl(any_open_fd, F_DUPFD_CLOEXEC, 0);
    if (fd >= 0)
        close(fd);
    return fd;
}

/* The driver keeps a copy of the pool's descriptor and leaves it open across exec, where it would
 * pin the pool for as long as that program runs. If the program got the number, it is let be. */
static void close_copy_on_exec(int copy, int original)
{
    struct stat one;
    struct stat other;
    if (fd_examine(copy, &one) && fstat(original, &other) == 0 && one.st_dev == other.st_dev &&
        one.st_ino == other.st_ino)
        (void)fcntl(copy, F_SETFD, FD_CLOEXEC);
}

static ipccache_status_t import_part(const struct backend_request *request,
                                     const struct backend_part *part, CUmemoryPool *pool,
                                     enum backend_refusal *refusal)
{
    fd_begin(); /* keeps our own threads from taking the number */
    int copy = lowest_free_fd(part->fd);
    CUresult result = cuda.cuMemPoolImportFromShareableHandle(pool, cuda_part_handle(part),
                                                              cuda_part_type(part), 0);
    if (result == CUDA_SUCCESS)
        close_copy_on_exec(copy, part->fd);
    (void)fd_end(-1);
    return cuda_check_open(result, "cuMemPoolImportFromShareableHandle", request, refusal);
}

/* Drops the lock while it waits for the owner. */
static ipccache_status_t pool_import(const struct backend_request *request, uint64_t name,
                                     enum backend_refusal *refusal)
{
    struct backend_part part;
    cuda_pool_unlock();
    ipccache_status_t status = request->source->next(request->source, &part);
    cuda_pool_lock();
    if (status != IPCCACHE_SUCCESS || pool_find(request->owner, name))
        return status;

    struct pool *pool = calloc(1, sizeof(*pool));
    if (!pool)
        return error_no_memory();
    status = import_part(request, &part, &pool->handle, refusal);
    if (status != IPCCACHE_SUCCESS) {
        free(pool);
        return status;
    }
    pool->owner = request->owner;
    pool->name = name;
    DL_APPEND(table.pools, pool);
    return IPCCACHE_SUCCESS;
}

static void free_pointer(char *base)
{
    cuda_log_failure(cuda.cuMemFree(cuda_address(base)), "cuMemFree");
}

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

/* Takes over what the driver has just imported. NULL if there is no memory. */
static struct import *import_add(const struct import_key *key, struct pool *pool, char *base,
                                 size_t size)
{
    /* An allocation that was freed without a revoke lends its import to the next at its address. */
    struct import *import;
    HASH_FIND(by_base, table.by_base, &base, sizeof(base), import);
    if (import)
        return import;
    struct backend_memory memory;
    (void)cuda_query(base, &memory);
    if (!memory.id)
        memory = (struct backend_memory){.size = size, .device = -1};
    import = malloc(sizeof(*import));
    if (import)
        *import = (struct import){
            .key = *key, .base = base, .size = memory.size, .home = memory.device, .pool = pool};
    if (!import || !import_index(import)) {
        free(import);
        free_pointer(base);
        return NULL;
    }
    pool->imports++;
    return import;
}

static void import_drop(struct import *import)
{
    if (--import->mappings > 0)
        return;
    free_pointer(import->base);
    HASH_DELETE(by_key, table.by_key, import);
    HASH_DELETE(by_base, table.by_base, import);
    import->pool->imports--;
    pool_drop_if_done(import->pool);
    free(import);
}

static struct import *import_of(const struct backend_mapping *mapping)
{
    return (struct import *)(uintptr_t)mapping->state[STATE_IMPORT];
}

static ipccache_status_t grant(struct backend_mapping *mapping, int device, bool enable)
{
    const struct import *import = import_of(mapping);
    uint64_t bit = UINT64_C(1) << device;
    if (device == import->home || enable == ((mapping->state[STATE_DEVICES] & bit) != 0))
        return IPCCACHE_SUCCESS;
    size_t *grants = &import->pool->grants[device];
    ipccache_status_t status = IPCCACHE_SUCCESS;
    CUmemAccessDesc access = cuda_access(device, enable);
    if (*grants == (enable ? 0 : 1))
        status = cuda_check_access(cuda.cuMemPoolSetAccess(import->pool->handle, &access, 1),
                                   "cuMemPoolSetAccess", device);
    if (enable && status != IPCCACHE_SUCCESS)
        return status;
    *grants = enable ? *grants + 1 : *grants - 1;
    mapping->state[STATE_DEVICES] ^= bit;
    return status;
}

/* NULL and *status on failure. */
static struct import *import_get(const struct backend_request *request, ipccache_status_t *status,
                                 enum backend_refusal *refusal)
{
    struct import_key key = {.owner = request->owner};
    memcpy(&key.handle, request->handle, sizeof(key.handle));
    for (bool asked = request->stage == BACKEND_STAGE_REST;; asked = true) {
        struct import *import;
        HASH_FIND(by_key, table.by_key, &key, sizeof(key), import);
        if (import)
            return import;
        struct pool *pool = pool_find(key.owner, key.handle.pool);
        CUdeviceptr address = 0;
        CUresult result =
            pool ? cuda.cuMemPoolImportPointer(&address, pool->handle, &key.handle.pointer)
                 : CUDA_ERROR_INVALID_VALUE;
        if (result == CUDA_SUCCESS) {
            import = import_add(&key, pool, cuda_pointer(address), request->size);
            *status = import ? IPCCACHE_SUCCESS : error_no_memory();
            return import;
        }
        if ((asked && pool) || result != CUDA_ERROR_INVALID_VALUE) {
            *status = cuda_check_open(result, "cuMemPoolImportPointer", request, refusal);
            return NULL;
        }
        /* If there was a pool, its owner has destroyed it, and a new one has got its name. */
        if (pool) {
            pool->forgotten = true;
            pool_drop_if_done(pool);
        }
        *status = pool_import(request, key.handle.pool, refusal);
        if (*status != IPCCACHE_SUCCESS)
            return NULL;
    }
}

/* The import of a pointer can deadlock with another thread's wait for a stream (docs/cuda.md), so
 * it is left to the caller. */
static ipccache_status_t open_ahead(const struct backend_request *request,
                                    enum backend_refusal *refusal)
{
    struct cuda_pool_handle handle;
    memcpy(&handle, request->handle, sizeof(handle));
    ipccache_status_t status = pool_find(request->owner, handle.pool)
                                   ? IPCCACHE_SUCCESS
                                   : pool_import(request, handle.pool, refusal);
    return status == IPCCACHE_SUCCESS ? IPCCACHE_ERR_AGAIN : status;
}

static ipccache_status_t open_locked(const struct backend_request *request,
                                     struct backend_mapping *mapping, enum backend_refusal *refusal)
{
    ipccache_status_t status;
    struct import *import = import_get(request, &status, refusal);
    if (!import)
        return status;
    import->mappings++;
    mapping->base = import->base;
    mapping->size = request->size;
    /* The driver's free is not safe beside another thread's wait for a stream (docs/cuda.md). */
    mapping->close_in_caller = true;
    mapping->state[STATE_IMPORT] = (uintptr_t)import;
    if (import->size >= request->size) {
        status = grant(mapping, request->place->device, true);
    } else {
        *refusal = BACKEND_REFUSED_OWNER;
        status = error_set(IPCCACHE_ERR_BUSY,
                           "a smaller pool allocation at the same address is still mapped; release "
                           "it, and have the owner revoke pool memory before it frees it");
    }
    if (status != IPCCACHE_SUCCESS)
        import_drop(import);
    return status;
}

ipccache_status_t cuda_pool_open(const struct backend_request *request,
                                 struct backend_mapping *mapping, enum backend_refusal *refusal)
{
    if (request->handle_size != sizeof(struct cuda_pool_handle))
        return error_set(IPCCACHE_ERR_INVALID, "a CUDA pool handle has %zu bytes, not %zu",
                         sizeof(struct cuda_pool_handle), request->handle_size);
    if (!request->source)
        return error_set(IPCCACHE_ERR_UNREACHABLE,
                         "a pool comes from its owner, which is out of reach; both processes need "
                         "the same IPCCACHE_DIR, and IPCCACHE_TRACK=y");
    cuda_pool_lock();
    ipccache_status_t status = request->stage == BACKEND_STAGE_AHEAD
                                   ? open_ahead(request, refusal)
                                   : open_locked(request, mapping, refusal);
    cuda_pool_unlock();
    return status;
}

ipccache_status_t cuda_pool_peer(const struct backend_place *place, struct backend_mapping *mapping,
                                 int peer, bool enable)
{
    (void)place;
    cuda_pool_lock();
    ipccache_status_t status = grant(mapping, peer, enable);
    cuda_pool_unlock();
    return status;
}

enum backend_closure cuda_pool_close(const struct backend_place *place,
                                     struct backend_mapping *mapping, bool background)
{
    (void)place;
    (void)background;
    cuda_pool_lock();
    for (int device = 0; mapping->state[STATE_DEVICES] != 0; device++)
        (void)grant(mapping, device, false); /* Access left over harms nothing. */
    import_drop(import_of(mapping));
    cuda_pool_unlock();
    return BACKEND_CLOSED;
}

void cuda_pool_forget(uint64_t owner)
{
    struct cuda_scope scope;
    struct pool *pool;
    struct pool *next;
    (void)cuda_enter(&scope, NULL);
    cuda_pool_lock();
    DL_FOREACH_SAFE (table.pools, pool, next) {
        if (owner ? pool->owner == owner : pool->imports == 0)
            pool->forgotten = true;
        pool_drop_if_done(pool);
    }
    cuda_pool_unlock();
    cuda_leave(&scope);
}

void cuda_pool_after_fork(void)
{
    process_abandon(&table, sizeof(table));
}
