/* hipMemCreate memory, shared chunk by chunk as file descriptors.
 *
 * hipMemRetainAllocationHandle is the way from an address to its chunk, and is safe only in 6.x. It
 * crashes on memory that is no chunk, which from 7.0 includes pool memory that looks like one; and
 * it began to take a reference in some 7.x release, so that no caller can know whether to release.
 * From 7.0 we therefore ask ROCr, as HIP does underneath. */
#include "backend/hip/vmm.h"

#include "backend/common/chunks.h"
#include "backend/hip/device.h"
#include "backend/hip/runtime.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/process.h"

#include <errno.h>
#include <fcntl.h>

enum {
    RANGE_TRIES = 8
};

/* ---- The owner's side ---- */

static bool has_rocr_vmm(void)
{
    return hip.hsa_amd_vmem_retain_alloc_handle && hip.hsa_amd_vmem_export_shareable_handle &&
           hip.hsa_amd_vmem_handle_release;
}

/* HIP_OK if it is. */
static int check_virtual(const struct backend_memory *memory)
{
    /* HIP can only say no by failing, which would replace the program's last error. */
    struct rocr_pointer_info info = {.size = sizeof(info)};
    if (hip.hsa_amd_pointer_info(memory->base, &info, NULL, NULL, NULL) == 0 &&
        (info.type == ROCR_POINTER_ALLOCATED || info.type == ROCR_POINTER_IMPORTED))
        return HIP_NOT_FOUND;

    /* Before 6.1 there is no VMM on Linux, and this call succeeds on anything. */
    unsigned long long flags = 0;
    const struct hip_location location = {HIP_LOCATION_DEVICE, memory->device};
    return hip_at_least(6, 1) ? hip.hipMemGetAccess(&flags, &location, memory->base)
                              : HIP_NOT_FOUND;
}

/* 0 if a chunk starts there. */
static int check_chunk(void *base)
{
    uint64_t chunk = 0;
    int code = hip.hsa_amd_vmem_retain_alloc_handle(&chunk, base);
    if (code == 0)
        (void)hip.hsa_amd_vmem_handle_release(chunk);
    return code;
}

static bool has_fd_type(void *base)
{
    void *chunk = NULL;
    /* With room for fields that a later release may add. */
    struct hip_chunk_properties properties[2] = {0};
    return hip.hipMemRetainAllocationHandle(&chunk, base) == HIP_OK &&
           hip.hipMemGetAllocationPropertiesFromHandle(properties, chunk) == HIP_OK &&
           properties->handle_type == HIP_HANDLE_TYPE_FD;
}

ipccache_status_t hip_vmm_classify(struct backend_memory *memory)
{
    int code = check_virtual(memory);
    if (code != HIP_OK)
        return hip_check_query("hipMemGetAccess", code);
    memory->kind = IPCCACHE_KIND_VMM;
    if (!hip_at_least(6, 2)) {
        memory->remedy = "HIP shares VMM memory only from 6.2; use hipMalloc";
    } else if (!hip_at_least(7, 0)) {
        if (!has_fd_type(memory->base))
            memory->remedy = "this VMM chunk has no shareable handle type; give hipMemCreate "
                             "requestedHandleType = hipMemHandleTypePosixFileDescriptor";
    } else if (!has_rocr_vmm()) {
        memory->remedy = "this libhsa-runtime64 cannot export VMM memory; use hipMalloc";
    } else if ((code = check_chunk(memory->base)) == ROCR_OUT_OF_RESOURCES) {
        return error_driver(IPCCACHE_ERR_NO_RESOURCES, code,
                            "ROCr has no resources to look a VMM chunk up");
    } else if (code != 0) {
        memory->kind = IPCCACHE_KIND_POOL;
        memory->remedy = "the default pool, and any without a handle type, cannot be shared; use "
                         "hipMemPoolCreate with handleTypes = hipMemHandleTypePosixFileDescriptor";
    }
    return IPCCACHE_SUCCESS;
}

/* Gives the descriptor, or -1 with the vendor's code. */
static int export_chunk(void *base, int *code)
{
    int fd = -1;
    if (hip_at_least(7, 0)) {
        uint64_t chunk = 0;
        *code = hip.hsa_amd_vmem_retain_alloc_handle(&chunk, base);
        if (*code == 0) {
            *code = hip.hsa_amd_vmem_export_shareable_handle(&fd, chunk, 0);
            (void)hip.hsa_amd_vmem_handle_release(chunk);
        }
    } else {
        void *chunk = NULL; /* only borrowed */
        *code = hip.hipMemRetainAllocationHandle(&chunk, base);
        if (*code == HIP_OK)
            *code = hip.hipMemExportToShareableHandle(&fd, chunk, HIP_HANDLE_TYPE_FD, 0);
    }
    if (*code != 0)
        return -1;
    (void)fcntl(fd, F_SETFD, FD_CLOEXEC);
    return fd;
}

static bool is_still_there(const struct backend_memory *memory)
{
    return hip_buffer_id(memory->base) == memory->id;
}

ipccache_status_t hip_vmm_share_part(const struct backend_memory *memory, struct backend_part *part)
{
    /* Before, because HIP crashes on what may have replaced it; after, to be sure what we got. */
    int code = 0;
    int fd = is_still_there(memory) ? FD_NEW(export_chunk(memory->base, &code)) : -1;
    int cause = errno;
    if (!is_still_there(memory)) {
        fd_close(fd);
        return error_set(IPCCACHE_ERR_STALE, "the owner has unmapped that VMM chunk");
    }
    if (fd < 0 && (code == 0 || fd_room(1) == 0))
        return error_system(code ? EMFILE : cause, "cannot export a VMM chunk");
    if (fd < 0)
        return error_driver(IPCCACHE_ERR_DRIVER, code, "exporting a VMM chunk failed with %d",
                            code);
    part->size = memory->size;
    part->fd = fd;
    return IPCCACHE_SUCCESS;
}

/* ---- The holder's side ---- */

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
    return error_driver(IPCCACHE_ERR_NO_RESOURCES, code,
                        "%s refused a live VMM chunk: no room for another mapping "
                        "(vm.max_map_count, ulimit -n or GPU address space)",
                        call);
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

static ipccache_status_t map_fd(const struct backend_request *request, int fd, size_t size,
                                char *at, enum backend_refusal *refusal)
{
    void *chunk = NULL;
    void *os_handle = hip_at_least(7, 1) ? (void *)(intptr_t)fd : &fd;
    int code = hip.hipMemImportFromShareableHandle(&chunk, os_handle, HIP_HANDLE_TYPE_FD);
    if (code != HIP_OK)
        return refused("hipMemImportFromShareableHandle", code, request, refusal);
    code = hip.hipMemMap(at, size, 0, chunk, 0);
    (void)hip.hipMemRelease(chunk);
    /* Releases report success whatever happened. */
    uint32_t id;
    if (code == HIP_OK && !hip_cannot_say(hip_ask_buffer_id(at, &id)) && !id)
        code = HIP_INVALID_VALUE;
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

/* Up to 6.x an unmap takes exactly one chunk. */
static void release(char *base, size_t mapped, size_t size)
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

ipccache_status_t hip_vmm_open(const struct backend_request *request,
                               struct backend_mapping *mapping, enum backend_refusal *refusal)
{
    static const struct chunks_driver driver = {reserve, map, finish, release};
    if (!hip_at_least(6, 2))
        return error_set(IPCCACHE_ERR_UNSUPPORTED,
                         "HIP imports VMM memory only from 6.2; have the owner use hipMalloc");
    return chunks_open(&driver, request, request->source, mapping, refusal);
}

void hip_vmm_close(const struct backend_mapping *mapping)
{
    release(mapping->base, mapping->size, mapping->size);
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
