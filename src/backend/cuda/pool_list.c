/* Other processes' pools. Each is imported once, and kept until its owner is forgotten, the cache
 * is trimmed, its owner has many newer ones, or its owner is untracked and it has been idle. */
#include "backend/cuda/pool.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/fork.h"
#include "base/gate.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/process.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

/* Nothing says when an owner destroys a pool, and our import pins it. */
enum {
    UNUSED_PER_OWNER = 16
};

static struct {
    /* Never held across a driver call. A change to the list takes the pool lock and then this one,
     * so either is enough to read it. */
    pthread_mutex_t lock;
    struct cuda_imported_pool *list;
    atomic_bool ever_imported;
    atomic_bool destroyer_coming; /* a thread has been started, and has yet to look at the list */
} pools = {.lock = PTHREAD_MUTEX_INITIALIZER};
FORK_ZEROES(pools);

struct cuda_imported_pool *cuda_pool_find(uint64_t owner, uint64_t id,
                                          const struct cuda_imported_pool *after)
{
    struct cuda_imported_pool *pool;
    DL_FOREACH (after ? after->next : pools.list, pool)
        if (pool->owner == owner && (pool->id == id || id == CUDA_POOL_UNKNOWN) && !pool->replaced)
            break;
    return pool;
}

/* ---- Importing ---- */

bool cuda_pool_ever_imported(void)
{
    return pools.ever_imported;
}

/* The driver keeps a copy of the pool's fd and leaves it open across exec, where it would
 * pin the pool for as long as that program runs. It is the one that was not there before. */
static CUresult pool_import_part(const struct backend_part *part, CUmemoryPool *handle)
{
    struct fd_copies before;
    fork_bar(FORK_SLOW);
    fd_list_copies(part->fd, &before);
    CUresult result = cuda.cuMemPoolImportFromShareableHandle(handle, cuda_part_handle(part),
                                                              cuda_part_type(part), 0);
    if (result == CUDA_SUCCESS)
        fd_close_new_copy_on_exec(part->fd, &before);
    fork_unbar();
    return result;
}

/* Takes over `made`. A pool that is imported again keeps its entry, which counts its grants. */
static void pool_add(struct cuda_imported_pool *made)
{
    struct cuda_imported_pool *known;
    DL_SEARCH_SCALAR(pools.list, known, handle, made->handle);
    pthread_mutex_lock(&pools.lock);
    if (known) {
        known->owner = made->owner;
        known->id = made->id == CUDA_POOL_UNKNOWN ? known->id : made->id;
        known->owner_name = made->owner_name ? made->owner_name : known->owner_name;
        known->tracked = made->tracked;
        known->replaced = false;
        known->unwanted = false;
        known->handles++;
    } else {
        DL_APPEND(pools.list, made);
    }
    pthread_mutex_unlock(&pools.lock);
    if (known)
        free(made);
}

/* Before another of this owner's pools is imported. The list has the oldest first. */
static void pools_limit_unused(uint64_t owner)
{
    struct cuda_imported_pool *oldest = NULL;
    struct cuda_imported_pool *pool;
    size_t unused = 0;
    DL_FOREACH (pools.list, pool)
        if (pool->owner == owner && pool->pointers == 0 && unused++ == 0)
            oldest = pool;
    if (unused >= UNUSED_PER_OWNER) {
        oldest->unwanted = true;
        cuda_pool_destroy_if_due(oldest, false);
    }
}

ipccache_status_t cuda_pool_import(const struct backend_request *request, uint64_t id,
                                   enum backend_refusal *refusal)
{
    uint64_t owner = cuda_pool_owner(request);
    struct backend_part part = {.fd = -1};
    ipccache_status_t status = IPCCACHE_SUCCESS;
    pools.ever_imported = true;
    if (request->source) {
        cuda_pool_unlock();
        status = request->source->next(request->source, &part);
        cuda_pool_lock();
    } else {
        memcpy(part.data, request->handle + request->handle_size, sizeof(CUmemFabricHandle));
    }
    if (status != IPCCACHE_SUCCESS || (id != CUDA_POOL_UNKNOWN && cuda_pool_find(owner, id, NULL)))
        return status;

    pools_limit_unused(owner);
    struct cuda_imported_pool *pool = malloc(sizeof(*pool));
    if (!pool)
        return error_no_memory();
    *pool = (struct cuda_imported_pool){.owner = owner,
                                        .id = id,
                                        .owner_name = request->owner_name,
                                        .tracked = request->tracked,
                                        .used = true,
                                        .handles = 1};
    CUresult result = pool_import_part(&part, &pool->handle);
    if (result == CUDA_SUCCESS)
        pool_add(pool);
    else
        free(pool);
    return cuda_check_open(result, "cuMemPoolImportFromShareableHandle", request, refusal);
}

/* ---- Destroying ---- */

static bool pool_is_due(const struct cuda_imported_pool *pool)
{
    /* In this order, so that the thread that sets `unwanted` or the one that frees the last pointer
     * sees both. */
    return pool->unwanted && pool->pointers == 0;
}

static void pool_destroy(struct cuda_imported_pool *pool)
{
    cuda_pool_complete_frees(); /* or the driver may put off the pool's end until then */
    for (; pool->handles > 0; pool->handles--) {
        if (process_exiting)
            return;
        pthread_mutex_lock(&cuda_pool_export_lock);
        CUresult result = cuda.cuMemPoolDestroy(pool->handle);
        pthread_mutex_unlock(&cuda_pool_export_lock);
        if (!process_exiting)
            cuda_log_failure(result, "cuMemPoolDestroy");
        /* Only after such a code is the handle known to be good for another try. */
        if (cuda_is_sticky(result))
            return;
    }
    pthread_mutex_lock(&pools.lock);
    DL_DELETE(pools.list, pool);
    pthread_mutex_unlock(&pools.lock);
    free(pool);
}

static void pools_destroy_due(void)
{
    struct cuda_scope scope;
    struct cuda_imported_pool *pool;
    struct cuda_imported_pool *next;
    cuda_relax(&scope);
    cuda_pool_lock();
    pools.destroyer_coming = false;
    DL_FOREACH_SAFE (pools.list, pool, next)
        if (pool_is_due(pool))
            pool_destroy(pool);
    cuda_pool_unlock();
    gate_halt_if_outlived();
    cuda_leave(&scope);
}

static void *pools_run_destroyer(void *unused)
{
    (void)unused;
    gate_allow_halt();
    if (gate_enter()) {
        pools_destroy_due();
        gate_leave();
    }
    return NULL;
}

/* For a thread that serves other processes, and so must not risk hanging in the driver. */
static void pools_destroy_due_soon(void)
{
    if (atomic_exchange(&pools.destroyer_coming, true) ||
        process_thread("ipccache-pools", pools_run_destroyer, NULL) == IPCCACHE_SUCCESS)
        return;
    pools.destroyer_coming = false;
    log_warn_once("%s; a pool stays imported until the next trim", error_last()->text);
}

void cuda_pool_destroy_if_due(struct cuda_imported_pool *pool, bool background)
{
    if (!pool_is_due(pool))
        return;
    if (background)
        pools_destroy_due_soon();
    else
        pool_destroy(pool);
}

/* Sets `unwanted` as forget() asks. Gives whether any pool can be destroyed now. */
static bool pools_disown(uint64_t owner)
{
    bool due = false;
    struct cuda_imported_pool *pool;
    pthread_mutex_lock(&pools.lock);
    DL_FOREACH (pools.list, pool) {
        if (owner ? pool->owner == owner || pool->owner_name == owner : pool->pointers == 0)
            pool->unwanted = true;
        due |= pool_is_due(pool);
    }
    pthread_mutex_unlock(&pools.lock);
    return due;
}

void cuda_pool_forget(uint64_t owner, bool may_wait)
{
    if (!pools_disown(owner))
        return;
    if (may_wait)
        pools_destroy_due();
    else
        pools_destroy_due_soon();
}

uint64_t cuda_pool_expire(uint64_t now, uint64_t timeout)
{
    bool waiting = false;
    bool due = false;
    struct cuda_imported_pool *pool;
    pthread_mutex_lock(&pools.lock);
    DL_FOREACH (pools.list, pool) {
        if (pool->tracked || pool->unwanted)
            continue;
        if (atomic_exchange(&pool->used, false) || pool->pointers > 0)
            pool->idle_since = now;
        else if (now > pool->idle_since && now - pool->idle_since >= timeout)
            pool->unwanted = due = true;
        waiting |= !pool->unwanted;
    }
    pthread_mutex_unlock(&pools.lock);
    if (due)
        pools_destroy_due_soon();
    return waiting ? clock_after(timeout / 4 + 5 * CLOCK_MS) : CLOCK_NEVER;
}
