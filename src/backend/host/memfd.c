/* Memory from ipccache_host_alloc: each allocation is a sealed memfd, which holders map. */
#include "backend/host/host.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/fork.h"
#include "base/process.h"
#include "base/range_tree.h"
#include "base/sealed_file.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Allocations stop short of the limit on fds, or no holder could connect to get them. */
enum {
    ROOM_FOR_LINKS = 24
};

/* A released format. Later releases may use `reserved`, which readers ignore. */
struct handle {
    char magic[8];
    uint64_t id, secret; /* random */
    uint64_t size, owner;
    uint64_t reserved[3];
};
_Static_assert(sizeof(struct handle) == IPCCACHE_HANDLE_SIZE, "a native handle");

struct allocation {
    struct range range;
    struct handle handle;
    int fd;
};

/* Guards the tree. Comes before the fd registry's lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
FORK_ZEROES(lock);
static struct range *allocations;

static struct allocation *allocation_find(const void *ptr)
{
    struct range *range = range_next(allocations, (uintptr_t)ptr, (uintptr_t)ptr + 1, NULL);
    return range ? CONTAINER_OF(range, struct allocation, range) : NULL;
}

/* A forked child keeps its parent's allocations as memory that it can use and free, but not the
 * fds that would let it share them. */
static bool allocation_is_ours(const struct allocation *allocation)
{
    return allocation && allocation->handle.owner == process_id();
}

static ipccache_status_t memfd_map(int fd, size_t size, char **base)
{
    *base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (*base != MAP_FAILED)
        return IPCCACHE_SUCCESS;
    return error_map(errno, "cannot map %zu bytes", size);
}

static ipccache_status_t memfd_make(size_t size, int *fd)
{
    if (size > PTRDIFF_MAX || !fd_size_allowed(size))
        return error_system(EFBIG, "cannot allocate %zu bytes (see ulimit -f)", size);
    if (fd_are_lost())
        return fd_lost_error();
    if (fd_room(ROOM_FOR_LINKS) < ROOM_FOR_LINKS)
        return error_system(EMFILE, "each host allocation needs a file descriptor");
    *fd = sealed_file_create("ipccache", size);
    if (*fd >= 0)
        return IPCCACHE_SUCCESS;
    return error_system(errno, "cannot allocate %zu bytes of shared memory", size);
}

ipccache_status_t host_alloc(void **ptr, size_t size)
{
    struct allocation *allocation = calloc(1, sizeof(*allocation));
    if (!allocation)
        return error_no_memory();
    char *base;
    ipccache_status_t status = memfd_make(size, &allocation->fd);
    if (status != IPCCACHE_SUCCESS)
        goto free_allocation;
    status = memfd_map(allocation->fd, size, &base);
    if (status != IPCCACHE_SUCCESS)
        goto close_file;

    uint64_t random[2];
    process_random(random, sizeof(random));
    allocation->handle = (struct handle){
        .id = random[0] ? random[0] : 1, .secret = random[1], .size = size, .owner = process_id()};
    memcpy(allocation->handle.magic, HOST_HANDLE_MAGIC, sizeof(allocation->handle.magic));
    allocation->range = (struct range){.start = (uintptr_t)base, .end = (uintptr_t)base + size};
    fork_lock(&lock);
    range_insert(&allocations, &allocation->range);
    fork_unlock(&lock);
    *ptr = base;
    return IPCCACHE_SUCCESS;

close_file:
    fd_close(allocation->fd);
free_allocation:
    free(allocation);
    return status;
}

ipccache_status_t host_withdraw(void *ptr, size_t *size)
{
    fork_lock(&lock);
    struct allocation *allocation = allocation_find(ptr);
    bool found = allocation && allocation->range.start == (uintptr_t)ptr;
    if (found)
        range_remove(&allocations, &allocation->range);
    fork_unlock(&lock);
    if (!found)
        return error_set(IPCCACHE_ERR_INVALID,
                         "%p is not from ipccache_host_alloc, or has been freed already", ptr);
    *size = allocation->handle.size;
    if (allocation_is_ours(allocation))
        fd_close(allocation->fd);
    free(allocation);
    return IPCCACHE_SUCCESS;
}

void host_unmap(void *ptr, size_t size)
{
    munmap(ptr, size);
}

int host_file(const void *ptr)
{
    fork_lock(&lock);
    const struct allocation *allocation = allocation_find(ptr);
    int fd = allocation_is_ours(allocation) ? allocation->fd : -1;
    fork_unlock(&lock);
    return fd;
}

ipccache_status_t host_query(const void *ptr, struct backend_memory *memory)
{
    fork_lock(&lock);
    const struct allocation *allocation = allocation_find(ptr);
    memory->id = 0;
    if (allocation_is_ours(allocation))
        *memory = (struct backend_memory){.base = (char *)ptr -
                                                  ((uintptr_t)ptr - allocation->range.start),
                                          .size = allocation->handle.size,
                                          .id = allocation->handle.id,
                                          .device = -1,
                                          .kind = IPCCACHE_KIND_HOST};
    fork_unlock(&lock);
    return IPCCACHE_SUCCESS;
}

uint64_t host_identify(const void *ptr)
{
    struct backend_memory memory;
    (void)host_query(ptr, &memory);
    return memory.id;
}

/* Gives the allocation with the lock held; or NULL, with the lock released and the error set. */
static const struct allocation *allocation_lock(const struct backend_memory *memory)
{
    fork_lock(&lock);
    const struct allocation *allocation = allocation_find(memory->base);
    if (allocation_is_ours(allocation) && allocation->handle.id == memory->id)
        return allocation;
    fork_unlock(&lock);
    (void)error_set(IPCCACHE_ERR_STALE, "the host allocation has been freed");
    return NULL;
}

static ipccache_status_t memfd_share(const struct backend_memory *parts, size_t count,
                                     struct backend_share *share)
{
    (void)count;
    const struct allocation *allocation = allocation_lock(parts);
    if (!allocation)
        return IPCCACHE_ERR_STALE;
    memcpy(share->handle, &allocation->handle, sizeof(allocation->handle));
    fork_unlock(&lock);
    share->handle_size = IPCCACHE_HANDLE_SIZE;
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t memfd_share_part(const struct backend_memory *memory,
                                          const struct backend_share *share,
                                          struct backend_part *part)
{
    (void)share;
    const struct allocation *allocation = allocation_lock(memory);
    if (!allocation)
        return IPCCACHE_ERR_STALE;
    /* Not FD_NEW: it lives for one send, and a process at its limit should still serve. */
    part->fd = fcntl(allocation->fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    int failure = errno;
    fork_unlock(&lock);
    part->size = memory->size;
    return part->fd >= 0 ? IPCCACHE_SUCCESS : error_system(failure, "cannot pass the allocation");
}

ipccache_status_t host_inspect(const unsigned char *bytes, struct backend_traits *traits)
{
    struct handle handle;
    memcpy(&handle, bytes, sizeof(handle));
    if (!host_is_handle(bytes) || handle.size == 0 || handle.owner == 0)
        return error_set(IPCCACHE_ERR_INVALID, "the host handle is damaged");
    *traits = (struct backend_traits){.owner = handle.owner};
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t memfd_fetch(const struct backend_request *request,
                                     struct backend_part *part)
{
    if (!request->source)
        return error_set(IPCCACHE_ERR_UNREACHABLE, "host memory needs a link to its owner");
    ipccache_status_t status = request->source->next(request->source, part);
    if (status != IPCCACHE_SUCCESS)
        return status;
    struct stat file;
    if (fstat(part->fd, &file) != 0)
        return error_system(errno, "cannot examine the memory that the owner sent");
    if ((uint64_t)file.st_size < part->size || part->size < request->size)
        return error_set(IPCCACHE_ERR_INVALID, "the owner sent less memory than it described");
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t memfd_open(const struct backend_request *request,
                                    struct backend_mapping *mapping, enum backend_refusal *refusal)
{
    struct backend_part part = {.fd = -1};
    ipccache_status_t status = memfd_fetch(request, &part);
    if (status != IPCCACHE_SUCCESS)
        return status;
    status = memfd_map(part.fd, part.size, &mapping->base);
    if (status != IPCCACHE_SUCCESS) {
        if (status == IPCCACHE_ERR_NO_RESOURCES)
            *refusal = BACKEND_REFUSED_FULL;
        return status;
    }
    mapping->size = part.size;
    (void)madvise(mapping->base, mapping->size, MADV_DONTFORK); /* or a child would pin it */
    return IPCCACHE_SUCCESS;
}

static enum backend_closure memfd_close(const struct backend_context *ctx,
                                        struct backend_mapping *mapping, bool background)
{
    (void)ctx;
    (void)background;
    munmap(mapping->base, mapping->size);
    return BACKEND_CLOSED;
}

const struct backend_kind host_memfd_kind = {
    .name = "memfd",
    .backend = &backend_host,
    .id = IPCCACHE_KIND_HOST,
    .maps = true,
    .stays_idle = true,
    .monitor = MONITOR_ALLOCATOR,
    .closing = CLOSE_SHARED_THREAD,
    .share = memfd_share,
    .open = memfd_open,
    .close = memfd_close,
    .share_part = memfd_share_part,
};

static ipccache_status_t file_open(const struct backend_request *request,
                                   struct backend_mapping *mapping, enum backend_refusal *refusal)
{
    struct backend_part part = {.fd = -1};
    ipccache_status_t status = memfd_fetch(request, &part);
    if (status != IPCCACHE_SUCCESS)
        return status;
    int fd = FD_NEW(fcntl(part.fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
    if (fd < 0) {
        *refusal = BACKEND_REFUSED_FULL;
        return error_system(errno, "cannot keep the memory that the owner sent");
    }
    mapping->state[0] = (uint64_t)fd;
    mapping->size = part.size;
    return IPCCACHE_SUCCESS;
}

static enum backend_closure file_close(const struct backend_context *ctx,
                                       struct backend_mapping *mapping, bool background)
{
    (void)ctx;
    (void)background;
    fd_close(host_file_of(mapping));
    return BACKEND_CLOSED;
}

const struct backend_kind host_file_kind = {
    .name = "memfd_file",
    .backend = &backend_host,
    .id = IPCCACHE_KIND_HOST,
    .closing = CLOSE_IN_RELEASE,
    .open = file_open,
    .close = file_close,
};
