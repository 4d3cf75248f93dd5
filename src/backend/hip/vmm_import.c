/* Mapping an owner's VMM chunks side by side, and giving them back. */
#include "backend/hip/vmm_import.h"

#include "backend/common/chunks.h"
#include "backend/hip/device.h"
#include "backend/hip/runtime.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/process.h"
#include "base/range_tree.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

enum {
    STATE_CHUNKS, /* those still mapped, the last first */
    STATE_STRAY,  /* HIP's handle for a chunk that was imported but could not be mapped */
    RANGE_TRIES = 8
};

struct chunk {
    struct chunk *next;
    char *base;
    size_t size;
    uint64_t id;  /* HIP's buffer id; 0 once HIP no longer lists it */
    void *handle; /* with the reference that hipMemMap took; NULL once that is dropped */
};

struct opening {
    struct backend_request request;
    struct backend_mapping *mapping;
};

static ipccache_status_t refused(const char *call, int code, const struct backend_request *request,
                                 enum backend_refusal *refusal)
{
    if (code == HIP_OK)
        return IPCCACHE_SUCCESS;
    if (code == HIP_OUT_OF_MEMORY)
        *refusal = BACKEND_REFUSED_FULL;
    if (code != HIP_INVALID_VALUE)
        return hip_failed(call, code);

    /* HIP has this one code for whatever ROCr refuses. */
    ipccache_status_t status = hip_device_blame(request, code);
    if (status != IPCCACHE_SUCCESS)
        return status;
    *refusal = BACKEND_REFUSED_UNCLEAR;
    struct hip_hint hint = hip_device_hint(request);
    return error_driver(hint.likeliest, code,
                        "%s refused a live VMM chunk: no room for another mapping "
                        "(vm.max_map_count, ulimit -n or GPU address space)%s",
                        call, hint.text);
}

static ipccache_status_t reserve(const struct backend_request *request, char **base,
                                 enum backend_refusal *refusal)
{
    void *ptr = NULL;
    int code = hip.hipMemAddressReserve(&ptr, request->size, 0, NULL, 0);
    *base = ptr;
    return refused("hipMemAddressReserve", code, request, refusal);
}

static int set_access(char *base, size_t size, int device, bool enable)
{
    const struct hip_access access = {{HIP_LOCATION_DEVICE, device},
                                      enable ? HIP_ACCESS_READ_WRITE : HIP_ACCESS_NONE};
    return hip.hipMemSetAccess(base, size, &access, 1);
}

/* Before 7.2, HIP may never drop its reference to ROCr's handle. We drop it now: the handle lives
 * on while it is mapped, and ROCr refuses a release too many. */
static void drop_rocr_references(void *base)
{
    uint64_t handle;
    if (hip_at_least(7, 2) || hip.hsa_amd_vmem_retain_alloc_handle(&handle, base) != 0)
        return;
    (void)hip.hsa_amd_vmem_handle_release(handle);
    (void)hip.hsa_amd_vmem_handle_release(handle);
}

static struct chunk *chunks_of(const struct backend_mapping *mapping)
{
    return (struct chunk *)(uintptr_t)mapping->state[STATE_CHUNKS];
}

/* Gives HIP's code. On success the mapping has the only reference to the handle. */
static int map_chunk(struct chunk *chunk)
{
    int code = hip.hipMemMap(chunk->base, chunk->size, 0, chunk->handle, 0);
    if (code != HIP_OK)
        return code;
    /* Releases report success whatever happened. */
    chunk->id = hip_buffer_id_or_unknown(chunk->base);
    if (!chunk->id)
        return HIP_INVALID_VALUE;
    (void)hip.hipMemRelease(chunk->handle);
    drop_rocr_references(chunk->base);
    return HIP_OK;
}

static ipccache_status_t map_fd(const struct backend_request *request, int fd, size_t size,
                                char *at, enum backend_refusal *refusal)
{
    struct backend_mapping *mapping = CONTAINER_OF(request, struct opening, request)->mapping;
    struct chunk *chunk = malloc(sizeof(*chunk));
    if (!chunk)
        return error_no_memory();
    *chunk = (struct chunk){.next = chunks_of(mapping), .base = at, .size = size};
    mapping->state[STATE_CHUNKS] = (uintptr_t)chunk;

    void *os_handle = hip_at_least(7, 1) ? (void *)(intptr_t)fd : &fd;
    int code = hip.hipMemImportFromShareableHandle(&chunk->handle, os_handle, HIP_HANDLE_TYPE_FD);
    if (code != HIP_OK)
        return refused("hipMemImportFromShareableHandle", code, request, refusal);
    code = map_chunk(chunk);
    if (code != HIP_OK && hip_at_least(7, 2)) {
        (void)hip.hipMemRelease(chunk->handle);
    } else if (code != HIP_OK) {
        mapping->left_over = true;
        mapping->size = size;
        mapping->state[STATE_STRAY] = (uintptr_t)chunk->handle;
    }
    /* Late 7.x needs the descriptor open for this. Early 7.x may refuse a range that does not
     * start the reservation, and is served by finish(). */
    if (code == HIP_OK && hip_at_least(7, 0))
        (void)set_access(at, size, request->place->device, true);
    return refused("hipMemMap", code, request, refusal);
}

static ipccache_status_t map(const struct backend_request *request, const struct backend_part *part,
                             char *at, enum backend_refusal *refusal)
{
    if (part->fd < 0)
        return error_set(IPCCACHE_ERR_INVALID, "the owner sent a VMM chunk without its descriptor");
    if (part->fd > 0)
        return map_fd(request, part->fd, part->size, at, refusal);

    /* With stdin closed it can be 0, which as a pointer is NULL. */
    int fd = FD_NEW(fcntl(part->fd, F_DUPFD_CLOEXEC, 1));
    if (fd < 0)
        return error_system(errno, "cannot duplicate a VMM chunk's descriptor");
    ipccache_status_t status = map_fd(request, fd, part->size, at, refusal);
    fd_close(fd);
    return status;
}

static ipccache_status_t finish(const struct backend_request *request, char *base,
                                enum backend_refusal *refusal)
{
    return refused("hipMemSetAccess", set_access(base, request->size, request->place->device, true),
                   request, refusal);
}

/* After a failed open. Up to 6.x an unmap takes exactly one chunk. */
static void undo(char *base, size_t mapped, size_t size)
{
    for (size_t done = 0, chunk_size = 0; done < mapped; done += chunk_size) {
        void *chunk = NULL;
        int code = HIP_UNKNOWN;
        /* Nobody would come back for what is left mapped here. */
        for (int tries = 0; tries < RANGE_TRIES && hip_cannot_say(code); tries++)
            code = hip.hipMemGetAddressRange(&chunk, &chunk_size, base + done);
        bool found = code == HIP_OK && chunk == base + done && chunk_size;
        if (code == HIP_OK)
            code = found ? hip.hipMemUnmap(chunk, chunk_size) : HIP_NOT_FOUND;
        process_halt_if_outlived();
        if (code != HIP_OK)
            log_error("cannot unmap the VMM chunk at %p: %s", (void *)(base + done),
                      hip.hipGetErrorName(code));
        if (!found)
            return;
    }
    int code = hip.hipMemAddressFree(base, size);
    if (code != HIP_OK)
        log_error("hipMemAddressFree(%p) failed with %s", (void *)base, hip.hipGetErrorName(code));
}

static void forget_first(struct backend_mapping *mapping)
{
    struct chunk *first = chunks_of(mapping);
    mapping->state[STATE_CHUNKS] = (uintptr_t)first->next;
    free(first);
}

ipccache_status_t hip_vmm_open(const struct backend_request *request,
                               struct backend_mapping *mapping, enum backend_refusal *refusal)
{
    static const struct chunks_driver driver = {reserve, map, finish, undo};
    if (!hip_at_least(6, 2) || !hip.hsa_amd_vmem_unmap)
        return error_set(IPCCACHE_ERR_UNSUPPORTED,
                         "HIP imports VMM memory only from 6.2; have the owner use hipMalloc");
    const struct opening opening = {*request, mapping};
    ipccache_status_t status =
        chunks_open(&driver, &opening.request, request->source, mapping, refusal);
    while (status != IPCCACHE_SUCCESS && chunks_of(mapping))
        forget_first(mapping);
    return status;
}

/* hipMemUnmap waits for the GPU under a lock that launches need. So its three steps are taken one
 * by one: hipFree waits and unlists, then the handle goes, then ROCr's mapping. */
static ipccache_status_t unmap(struct chunk *chunk)
{
    if (chunk->id) {
        /* A reset may have unlisted it. Nothing else can be at an address that we have reserved. */
        bool listed = chunk->id == BACKEND_ID_UNKNOWN || !hip_is_gone(chunk->base, chunk->id);
        int code = HIP_OK;
        if (listed)
            code = hip_is_known() ? hip.hipFree(chunk->base)
                                  : hip.hipMemUnmap(chunk->base, chunk->size);
        process_halt_if_outlived();
        if (code != HIP_OK)
            return hip_failed(hip_is_known() ? "hipFree" : "hipMemUnmap", code);
        if (listed && !hip_is_known())
            return IPCCACHE_SUCCESS;
        chunk->id = 0;
    }
    int code = chunk->handle ? hip.hipMemRelease(chunk->handle) : HIP_OK;
    if (code != HIP_OK)
        return hip_failed("hipMemRelease", code);
    chunk->handle = NULL;
    code = hip.hsa_amd_vmem_unmap(chunk->base, chunk->size);
    return code == 0
               ? IPCCACHE_SUCCESS
               : error_driver(IPCCACHE_ERR_DRIVER, code, "hsa_amd_vmem_unmap failed with %d", code);
}

/* ROCr's handle can be reached only through a mapping, so a stray needs one before it can go. */
static ipccache_status_t map_stray(struct backend_mapping *mapping)
{
    struct chunk *chunk = malloc(sizeof(*chunk));
    if (!chunk)
        return error_no_memory();
    void *base = NULL;
    int code = hip.hipMemAddressReserve(&base, mapping->size, 0, NULL, 0);
    *chunk = (struct chunk){.base = base,
                            .size = mapping->size,
                            .handle = (void *)(uintptr_t)mapping->state[STATE_STRAY]};
    if (code == HIP_OK && (code = map_chunk(chunk)) != HIP_OK)
        undo(base, 0, mapping->size);
    if (code != HIP_OK) {
        free(chunk);
        return hip_failed("mapping a VMM chunk in order to release it", code);
    }
    mapping->base = base;
    mapping->state[STATE_CHUNKS] = (uintptr_t)chunk;
    mapping->state[STATE_STRAY] = 0;
    return IPCCACHE_SUCCESS;
}

enum backend_closure hip_vmm_close(struct backend_mapping *mapping)
{
    if (mapping->state[STATE_STRAY] && map_stray(mapping) != IPCCACHE_SUCCESS)
        return BACKEND_CLOSE_DEFERRED;
    for (; chunks_of(mapping); forget_first(mapping))
        if (unmap(chunks_of(mapping)) != IPCCACHE_SUCCESS)
            return BACKEND_CLOSE_FAILED;
    undo(mapping->base, 0, mapping->size);
    return mapping->left_over ? BACKEND_LOST : BACKEND_CLOSED;
}

ipccache_status_t hip_vmm_set_access(const struct backend_mapping *mapping, int device, bool enable)
{
    int code = set_access(mapping->base, mapping->size, device, enable);
    if (code == HIP_INVALID_VALUE && enable)
        return error_driver(IPCCACHE_ERR_ACCESS, code,
                            "device %d has no path to the device that holds the VMM memory at %p",
                            device, (void *)mapping->base);
    return code == HIP_OK ? IPCCACHE_SUCCESS : hip_failed("hipMemSetAccess", code);
}
