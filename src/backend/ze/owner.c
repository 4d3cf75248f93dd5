/* The owner's side: what a pointer is, its handle, and its file descriptor for a holder. */
#include "backend/ze/context.h"
#include "backend/ze/operations.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/fork.h"
#include "base/hash.h"
#include "base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

enum {
    SERVING_FDS = 16 /* exports stop short of the limit, so that holders can still be served */
};

struct allocation {
    struct ze_context *context;
    struct ze_device *device; /* NULL if it is on none that was handed over */
    void *base;
    size_t size;
    uint64_t id, driver_id;
    bool shared;
    /* If nothing was found: a query that failed with more than "there is no such memory". */
    const char *failed_call;
    ze_result_t failure;
};

/* One zeMemGetIpcHandle. The driver may close its fd at any time: at the free, at a put by the
 * program, and in a pool at the free of a neighbour. So the number counts only while it leads to
 * the same buffer. */
struct get {
    ze_ipc_mem_handle_t handle;
    struct stat buffer;
    bool fd_is_ours;
};

/* A revoked export lasts while a holder has it mapped. A new export of that allocation shares its
 * get, so that the handle is the same, and with it the holder's mapping. */
struct shared_get {
    const void *base;
    uint64_t id, signature;
    bool listed; /* in shared_gets, which has the latest for each base */
    bool freed;  /* as the driver has reported, though it still answers for the allocation */
    size_t exports;
    struct get get;
    UT_hash_handle hh;
};

/* Guards the table and the counts. Comes after the lock of the contexts. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
FORK_ZEROES(lock);
static struct shared_get *shared_gets;
FORK_ZEROES(shared_gets);
static uint64_t frees_reported;
static backend_free_fn *_Atomic free_listener;

static bool query_answered(ze_result_t result, const char *call, struct allocation *found)
{
    if (result != ZE_RESULT_SUCCESS && result != ZE_RESULT_ERROR_INVALID_ARGUMENT &&
        result != ZE_RESULT_ERROR_UNINITIALIZED && result != ZE_RESULT_ERROR_DEVICE_LOST) {
        found->failed_call = call;
        found->failure = result;
    }
    return result == ZE_RESULT_SUCCESS;
}

#define ASK(found, name, ...) query_answered(ze_api.name(__VA_ARGS__), #name, found)

/* Intel's driver answers for every context, so we prefer one that has the allocation's device. */
static bool allocation_find(const void *ptr, struct allocation *found)
{
    *found = (struct allocation){0};
    for (struct ze_context *context = ze_contexts(); context && !found->device;
         context = context->next) {
        ze_memory_allocation_properties_t properties = {
            .stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES};
        ze_device_handle_t device = NULL;
        void *base;
        size_t size;
        if (!ASK(found, zeMemGetAllocProperties, context->handle, ptr, &properties, &device) ||
            (properties.type != ZE_MEMORY_TYPE_DEVICE &&
             properties.type != ZE_MEMORY_TYPE_SHARED) ||
            !ASK(found, zeMemGetAddressRange, context->handle, ptr, &base, &size))
            continue;
        /* Allocations in a pool share the driver's id, and differ only in their range. */
        uint64_t id[] = {properties.id, (uintptr_t)base, size};
        *found = (struct allocation){.context = context,
                                     .device = ze_device_in(context, device),
                                     .base = base,
                                     .size = size,
                                     .id = hash64(id, sizeof(id), 0) | 1,
                                     .driver_id = properties.id,
                                     .shared = properties.type == ZE_MEMORY_TYPE_SHARED};
    }
    return found->context != NULL;
}

static ipccache_kind_t allocation_kind(const struct allocation *allocation)
{
    ze_memory_access_attribute_t access;
    size_t size;
    if (allocation->shared)
        return IPCCACHE_KIND_MANAGED;
    /* Reserved memory has the type of device memory, but only it has an access attribute. */
    bool reserved = ze_api.zeVirtualMemGetAccessAttribute(allocation->context->handle,
                                                          allocation->base, allocation->size,
                                                          &access, &size) == ZE_RESULT_SUCCESS;
    return reserved ? IPCCACHE_KIND_VMM : IPCCACHE_KIND_DEVICE;
}

static bool allocation_hides_free(const struct allocation *allocation)
{
    const struct ze_context *context = allocation->context;
    return ze_reuse_hides_free(context->handle, &context->quirks.reuse, allocation->base,
                               allocation->size, allocation->driver_id);
}

static const char *allocation_remedy(const struct allocation *allocation, ipccache_kind_t kind)
{
    if (kind == IPCCACHE_KIND_MANAGED)
        return "managed memory (zeMemAllocShared) cannot be shared; allocate it with "
               "zeMemAllocDevice";
    if (kind == IPCCACHE_KIND_VMM)
        return "reserved memory (zePhysicalMemCreate) cannot be shared; allocate it with "
               "zeMemAllocDevice";
    if (!allocation->device)
        return "the memory is on a device that the library was not given; pass that very device or "
               "sub-device to ipccache_ze_add_context";
    if (allocation->device->tiled)
        return "the memory is spread over several tiles, and a handle covers only one; allocate it "
               "on a sub-device, or set ZE_FLAT_DEVICE_HIERARCHY=FLAT";
    if (!allocation->context->quirks.reuse.register_callback && allocation_hides_free(allocation))
        return "this Level Zero driver reuses freed memory and cannot report a free, so an old "
               "descriptor would show the next allocation; use a later driver, or set "
               "NEOReadDebugKeys=1 ExperimentalEnableDeviceAllocationCache=0";
    return allocation->context->quirks.remedy;
}

ipccache_status_t ze_query(const void *ptr, struct backend_memory *memory)
{
    struct allocation found;
    ze_contexts_enter();
    bool ours = allocation_find(ptr, &found);
    memory->id = 0;
    if (ours) {
        ipccache_kind_t kind = allocation_kind(&found);
        *memory = (struct backend_memory){
            .base = found.base,
            .size = found.size,
            .id = found.id,
            .remedy = allocation_remedy(&found, kind),
            .device = (found.device ? found.device : found.context->devices)->ordinal,
            .kind = kind};
    }
    ze_contexts_leave();
    return ours ? IPCCACHE_SUCCESS : ze_check(found.failure, found.failed_call);
}

uint64_t ze_identify(const void *ptr)
{
    struct allocation found;
    ze_contexts_enter();
    (void)allocation_find(ptr, &found);
    ze_contexts_leave();
    return found.id;
}

/* The memory's device, if the address still holds that allocation. */
static struct ze_device *memory_device(const struct backend_memory *memory)
{
    struct allocation found;
    return allocation_find(memory->base, &found) && found.id == memory->id ? found.device : NULL;
}

static ipccache_status_t memory_freed_error(void)
{
    return error_set(IPCCACHE_ERR_STALE, "the memory has been freed, or its context removed");
}

static void get_end(const struct backend_memory *memory, const struct get *get)
{
    int fd = ze_handle_fd(&get->handle);
    if (!ze_fd_is(fd, &get->buffer))
        return;
    if (get->fd_is_ours) {
        fd_close(fd);
        return;
    }
    /* A free counts as the put, and a second one would hit whoever has the number now. Without
     * put, the driver keeps its one fd until the free. */
    const struct ze_device *device = memory_device(memory);
    if (device && ze_api.zeMemPutIpcHandle)
        (void)ze_api.zeMemPutIpcHandle(device->context->handle, get->handle);
}

static ipccache_status_t get_begin(const struct ze_context *context, const void *base,
                                   struct get *get)
{
    *get = (struct get){.fd_is_ours = context->quirks.fd_per_get};
    ipccache_status_t status = ZE_CALL(zeMemGetIpcHandle, context->handle, base, &get->handle);
    if (status != IPCCACHE_SUCCESS)
        return status;
    int fd = ze_handle_fd(&get->handle);
    if (get->fd_is_ours) {
        fd = FD_NEW(fd);
        memcpy(get->handle.data, &fd, sizeof(fd));
        if (fd < 0)
            return error_system(errno, "cannot keep the memory's file descriptor");
    }
    /* A pool's fd may be gone already, and then nothing matches the zeros. */
    (void)fd_examine(fd, &get->buffer);
    return IPCCACHE_SUCCESS;
}

/* With the lock. Takes the latest get of an address out of the table; NULL if there is none. */
static struct shared_get *shared_get_unlist(const void *base)
{
    struct shared_get *shared;
    HASH_FIND(hh, shared_gets, &base, sizeof(base), shared);
    if (shared) {
        HASH_DEL(shared_gets, shared);
        shared->listed = false;
    }
    return shared;
}

static struct shared_get *shared_get_join(const struct backend_memory *memory)
{
    struct shared_get *shared;
    pthread_mutex_lock(&lock);
    HASH_FIND(hh, shared_gets, &memory->base, sizeof(memory->base), shared);
    if (shared && (shared->id != memory->id ||
                   !ze_fd_is(ze_handle_fd(&shared->get.handle), &shared->get.buffer)))
        shared = NULL;
    if (shared)
        shared->exports++;
    pthread_mutex_unlock(&lock);
    return shared;
}

static void shared_get_leave(const struct backend_memory *memory, struct shared_get *shared)
{
    pthread_mutex_lock(&lock);
    bool last = --shared->exports == 0;
    if (last && shared->listed)
        HASH_DEL(shared_gets, shared);
    pthread_mutex_unlock(&lock);
    if (last) {
        if (!shared->freed)
            get_end(memory, &shared->get);
        free(shared);
    }
}

/* NULL on failure. */
static struct shared_get *shared_get_new(const struct ze_context *context,
                                         const struct backend_memory *memory,
                                         ipccache_status_t *status)
{
    if (fd_room(SERVING_FDS) < SERVING_FDS) {
        *status =
            error_system(EMFILE, "each exported Level Zero allocation takes a file descriptor");
        return NULL;
    }
    struct shared_get *shared = calloc(1, sizeof(*shared));
    *status = shared ? get_begin(context, memory->base, &shared->get) : error_no_memory();
    if (!shared || *status != IPCCACHE_SUCCESS) {
        free(shared);
        return NULL;
    }
    shared->base = memory->base;
    shared->id = memory->id;
    shared->exports = 1;
    pthread_mutex_lock(&lock);
    /* An allocation that the driver has reused has the old one's id, but must not have its handle.
     */
    shared->signature = hash64(&memory->id, sizeof(memory->id), process_id() + frees_reported);
    (void)shared_get_unlist(memory->base);
    HASH_ADD(hh, shared_gets, base, sizeof(shared->base), shared);
    shared->listed = HASH_ADDED(hh, shared); /* if not, it is merely not shared */
    pthread_mutex_unlock(&lock);
    return shared;
}

static ipccache_status_t owner_share(const struct backend_memory *memory,
                                     struct backend_share *share)
{
    const struct ze_device *device = memory_device(memory);
    if (!device)
        return memory_freed_error();
    ipccache_status_t status = IPCCACHE_SUCCESS;
    struct shared_get *shared = shared_get_join(memory);
    if (!shared)
        shared = shared_get_new(device->context, memory, &status);
    if (!shared)
        return status;
    memcpy(share->handle, &shared->get.handle, IPCCACHE_HANDLE_SIZE);
    share->handle_size = IPCCACHE_HANDLE_SIZE;
    status = ze_handle_sign(share->handle, device->context->quirks.format, shared->signature);
    if (status == IPCCACHE_SUCCESS)
        share->state = shared;
    else
        shared_get_leave(memory, shared);
    return status;
}

ipccache_status_t ze_share(const struct backend_memory *memory, size_t count,
                           struct backend_share *share)
{
    (void)count;
    ze_contexts_enter();
    ipccache_status_t status = owner_share(memory, share);
    ze_contexts_leave();
    return status;
}

static void owner_report_free(void *base)
{
    pthread_mutex_lock(&lock);
    frees_reported++;
    struct shared_get *shared = shared_get_unlist(base);
    if (shared)
        shared->freed = true;
    pthread_mutex_unlock(&lock);
    free_listener(base);
}

/* An allocation has room for one callback, which the program may want. So we take it only where
 * polling is blind, and go on polling in case the program takes it back. */
ipccache_status_t ze_watch(const struct backend_memory *memory, struct backend_share *share,
                           backend_free_fn *freed)
{
    (void)share;
    free_listener = freed;
    ipccache_status_t status = IPCCACHE_SUCCESS;
    ze_contexts_enter();
    const struct ze_device *device = ze_device_at(memory->device);
    struct allocation found;
    if (device && device->context->quirks.reuse.register_callback) {
        if (!allocation_find(memory->base, &found))
            status = found.failed_call ? ze_check(found.failure, found.failed_call)
                                       : memory_freed_error();
        else if (allocation_hides_free(&found))
            status = ze_reuse_watch(&device->context->quirks.reuse, found.base, owner_report_free);
    }
    ze_contexts_leave();
    return status;
}

void ze_unshare(const struct backend_memory *memory, struct backend_share *share)
{
    ze_contexts_enter();
    shared_get_leave(memory, share->state);
    ze_contexts_leave();
}

/* -1 with EBADF if the driver has closed it. */
static int get_duplicate_fd(const struct get *get)
{
    int original = ze_handle_fd(&get->handle);
    int fd = -1;
    /* Checked before, since closing a copy of one of the program's files would drop its locks. */
    if (ze_fd_is(original, &get->buffer)) {
        fd = FD_NEW(fcntl(original, F_DUPFD_CLOEXEC, 0));
        if (fd < 0 || ze_fd_is(fd, &get->buffer))
            return fd;
    }
    fd_close(fd);
    errno = EBADF;
    return -1;
}

static ipccache_status_t owner_make_part(const struct backend_memory *memory, const struct get *get,
                                         struct backend_part *part)
{
    const struct ze_device *device = memory_device(memory);
    if (!device)
        return memory_freed_error();
    *part = (struct backend_part){.size = memory->size, .fd = get_duplicate_fd(get)};
    memcpy(part->data, device->uuid, BACKEND_UUID_SIZE);
    int failure = errno;
    /* Each further round needs a neighbour to be freed between the get and the copy. */
    for (int round = 0; part->fd < 0 && failure == EBADF && round < 8; round++) {
        struct get again;
        ipccache_status_t status = get_begin(device->context, memory->base, &again);
        if (status != IPCCACHE_SUCCESS)
            return memory_device(memory) ? status : memory_freed_error();
        part->fd = get_duplicate_fd(&again);
        failure = errno;
        get_end(memory, &again);
    }
    if (part->fd < 0)
        return error_system(failure, "cannot copy the memory's file descriptor");
    if (memory_device(memory))
        return IPCCACHE_SUCCESS;
    fd_close(part->fd);
    part->fd = -1;
    return memory_freed_error();
}

ipccache_status_t ze_share_part(const struct backend_memory *memory,
                                const struct backend_share *share, struct backend_part *part)
{
    const struct shared_get *shared = share->state;
    ze_contexts_enter();
    ipccache_status_t status = owner_make_part(memory, &shared->get, part);
    ze_contexts_leave();
    return status;
}
