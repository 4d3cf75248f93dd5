/* Importing other processes' stream-ordered memory. It belongs to no context, and no call here
 * waits for the GPU.
 *
 * A pool is imported once, and kept until its owner is forgotten. The driver gives a repeated
 * import of a pointer the same address and does not count it, so pointers are counted here. Access
 * is granted by pool, so that is counted too. */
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

struct import {
    char *base;
    int home; /* the device that has access whatever is granted */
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

static void pool_drop_if_done(struct pool *pool)
{
    if (!pool->forgotten || pool->imports > 0)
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

/* NULL and *status on failure. Drops the lock while it waits for the owner. */
static struct pool *pool_import(const struct backend_request *request, uint64_t name,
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
    *status = pool ? import_part(request, &part, &pool->handle, refusal) : error_no_memory();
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
static struct import *import_hold(struct pool *pool, char *base, int home)
{
    struct import *import;
    HASH_FIND(by_base, table.imports, &base, sizeof(base), import);
    if (!import) {
        import = calloc(1, sizeof(*import));
        if (!import)
            return NULL;
        import->base = base;
        import->home = home;
        import->pool = pool;
        HASH_ADD(by_base, table.imports, base, sizeof(base), import);
        if (!HASH_ADDED(by_base, import)) {
            free(import);
            return NULL;
        }
        pool->imports++;
    }
    import->mappings++;
    return import;
}

static void free_pointer(char *base)
{
    cuda_log_failure(cuda.cuMemFree(cuda_address(base)), "cuMemFree");
}

static void import_drop(struct import *import)
{
    if (--import->mappings > 0)
        return;
    free_pointer(import->base);
    HASH_DELETE(by_base, table.imports, import);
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

/* Gives the pool that the pointer is of; NULL and *status on failure. */
static struct pool *import_pointer(const struct backend_request *request, CUdeviceptr *address,
                                   ipccache_status_t *status, enum backend_refusal *refusal)
{
    struct cuda_pool_handle handle;
    memcpy(&handle, request->handle, sizeof(handle));
    CUresult result = CUDA_ERROR_INVALID_VALUE;
    struct pool *pool = pool_find(request->owner, handle.pool);
    if (pool)
        result = cuda.cuMemPoolImportPointer(address, pool->handle, &handle.pointer);
    if (result == CUDA_ERROR_INVALID_VALUE) {
        /* If there was a pool, its owner has destroyed it, and a new one has got its name. */
        if (pool) {
            pool->forgotten = true;
            pool_drop_if_done(pool);
        }
        pool = pool_import(request, handle.pool, status, refusal);
        if (!pool)
            return NULL;
        result = cuda.cuMemPoolImportPointer(address, pool->handle, &handle.pointer);
    }
    *status = cuda_check_open(result, "cuMemPoolImportPointer", request, refusal);
    return result == CUDA_SUCCESS ? pool : NULL;
}

static ipccache_status_t open_locked(const struct backend_request *request,
                                     struct backend_mapping *mapping, enum backend_refusal *refusal)
{
    ipccache_status_t status;
    CUdeviceptr address = 0;
    struct pool *pool = import_pointer(request, &address, &status, refusal);
    if (!pool)
        return status;
    char *base = cuda_pointer(address);
    struct backend_memory memory;
    (void)cuda_query(base, &memory);
    if (!memory.id)
        memory = (struct backend_memory){.size = request->size, .device = -1};
    struct import *import = import_hold(pool, base, memory.device);
    if (!import) {
        free_pointer(base);
        return error_no_memory();
    }

    mapping->base = base;
    mapping->size = request->size;
    mapping->state[STATE_IMPORT] = (uintptr_t)import;
    if (memory.size >= request->size) {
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
    pthread_mutex_lock(&table.lock);
    ipccache_status_t status = open_locked(request, mapping, refusal);
    pthread_mutex_unlock(&table.lock);
    return status;
}

ipccache_status_t cuda_pool_peer(const struct backend_place *place, struct backend_mapping *mapping,
                                 int peer, bool enable)
{
    (void)place;
    pthread_mutex_lock(&table.lock);
    ipccache_status_t status = grant(mapping, peer, enable);
    pthread_mutex_unlock(&table.lock);
    return status;
}

bool cuda_pool_close(const struct backend_place *place, struct backend_mapping *mapping,
                     bool background)
{
    (void)place;
    (void)background;
    pthread_mutex_lock(&table.lock);
    for (int device = 0; mapping->state[STATE_DEVICES] != 0; device++)
        (void)grant(mapping, device, false); /* Access left over harms nothing. */
    import_drop(import_of(mapping));
    pthread_mutex_unlock(&table.lock);
    return true;
}

void cuda_pool_forget(uint64_t owner)
{
    struct cuda_scope scope;
    struct pool *pool;
    struct pool *next;
    (void)cuda_enter(&scope, NULL);
    pthread_mutex_lock(&table.lock);
    DL_FOREACH_SAFE (table.pools, pool, next) {
        if (owner ? pool->owner == owner : pool->imports == 0)
            pool->forgotten = true;
        pool_drop_if_done(pool);
    }
    pthread_mutex_unlock(&table.lock);
    cuda_leave(&scope);
}

void cuda_pool_after_fork(void)
{
    process_abandon(&table, sizeof(table));
}
