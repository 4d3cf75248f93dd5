/* hipMemCreate memory, which is shared chunk by chunk as fds: its table, and the owner's side.
 *
 * hipMemRetainAllocationHandle is the way from an address to its chunk, and is safe only in 6.x. It
 * crashes on memory that is no chunk, which from 7.0 includes pool memory that looks like one; and
 * it began to take a reference in some 7.x release, so that no caller can know whether to release.
 * From 7.0 we therefore ask ROCr, as HIP does underneath. */
#include "backend/hip/vmm.h"

#include "backend/common/chunks.h"
#include "backend/hip/runtime.h"
#include "backend/hip/vmm_import.h"
#include "base/error.h"
#include "base/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

/* HIP does not say which reservation a chunk is in, so we take it to reach this far each way. */
#define NEIGHBOURHOOD ((size_t)4 << 30)

/* The fds that were made at the export; see vmm_share(). */
struct early_fds {
    const struct backend_memory *parts;
    size_t count;
    int fds[];
};

static bool vmm_is_in_rocr(void)
{
    return hip.hsa_amd_vmem_retain_alloc_handle && hip.hsa_amd_vmem_export_shareable_handle &&
           hip.hsa_amd_vmem_handle_release;
}

/* HIP_OK if it is. */
static int vmm_check_virtual(const struct backend_memory *memory)
{
    /* HIP can only say no by failing, which would replace the program's last error. */
    int type = hip_rocr_info(memory->base).type;
    if (type == ROCR_POINTER_ALLOCATED || type == ROCR_POINTER_IMPORTED ||
        type == ROCR_POINTER_DMABUF)
        return HIP_NOT_FOUND;

    /* Before 6.1 there is no VMM on Linux, and this call succeeds on anything. */
    unsigned long long flags = 0;
    const struct hip_location location = {HIP_LOCATION_DEVICE, memory->device};
    return hip_at_least(6, 1) ? hip.hipMemGetAccess(&flags, &location, memory->base)
                              : HIP_NOT_FOUND;
}

/* 0 if a chunk starts there. */
static int vmm_check_chunk(void *base)
{
    uint64_t chunk = 0;
    pthread_mutex_lock(&hip_vmm_lookup_lock);
    int code = hip.hsa_amd_vmem_retain_alloc_handle(&chunk, base);
    if (code == 0)
        (void)hip.hsa_amd_vmem_handle_release(chunk);
    pthread_mutex_unlock(&hip_vmm_lookup_lock);
    return code;
}

static bool vmm_has_fd_type(void *base)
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
    int code = vmm_check_virtual(memory);
    if (code != HIP_OK)
        return hip_check_query("hipMemGetAccess", code);
    memory->kind = IPCCACHE_KIND_VMM;
    if (!hip_at_least(6, 2)) {
        memory->remedy = "HIP shares VMM memory only from 6.2; use hipMalloc";
    } else if (!hip_at_least(7, 0)) {
        if (!vmm_has_fd_type(memory->base))
            memory->remedy = "this VMM chunk has no shareable handle type; give hipMemCreate "
                             "requestedHandleType = hipMemHandleTypePosixFileDescriptor";
    } else if (!vmm_is_in_rocr()) {
        memory->remedy = "this libhsa-runtime64 cannot export VMM memory; use hipMalloc";
    } else if ((code = vmm_check_chunk(memory->base)) == ROCR_OUT_OF_RESOURCES) {
        return error_driver(IPCCACHE_ERR_NO_RESOURCES, code,
                            "ROCr has no resources to look a VMM chunk up");
    } else if (code != 0) {
        memory->kind = IPCCACHE_KIND_POOL;
        memory->remedy = "the default pool, and any without a handle type, cannot be shared; use "
                         "hipMemPoolCreate with handleTypes = hipMemHandleTypePosixFileDescriptor";
    }
    return IPCCACHE_SUCCESS;
}

/* With the lookup lock. Gives the fd, or -1 with the vendor's code. */
static int vmm_export_chunk(void *base, int *code)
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

/* The ROCr of 7.0 looks a chunk up without its lock, so our thread must not ask it while the
 * program maps another. The fds are made now, unless they would take half of the room. */
static ipccache_status_t vmm_share(const struct backend_memory *parts, size_t count,
                                   struct backend_share *share)
{
    layout_write(share, parts, count, NEIGHBOURHOOD, NEIGHBOURHOOD);
    if (!hip_at_least(7, 0) || hip_at_least(7, 2) || fd_room(2 * (int)count) < 2 * (int)count)
        return IPCCACHE_SUCCESS;
    struct early_fds *early = malloc(sizeof(*early) + count * sizeof(int));
    if (!early)
        return IPCCACHE_SUCCESS;
    *early = (struct early_fds){parts, count};
    int code;
    for (size_t i = 0; i < count; i++) {
        pthread_mutex_lock(&hip_vmm_lookup_lock);
        early->fds[i] = FD_NEW_FROM_DRIVER(vmm_export_chunk(parts[i].base, &code));
        pthread_mutex_unlock(&hip_vmm_lookup_lock);
    }
    share->state = early;
    return IPCCACHE_SUCCESS;
}

static void vmm_unshare(const struct backend_memory *memory, struct backend_share *share)
{
    (void)memory;
    struct early_fds *early = share->state;
    for (size_t i = 0; early && i < early->count; i++)
        fd_close(early->fds[i]);
    free(early);
}

static int vmm_chunk_fd(const struct backend_memory *memory, const struct early_fds *early,
                        int *code)
{
    int fd = early ? early->fds[memory - early->parts] : -1;
    return fd >= 0 ? FD_NEW(fcntl(fd, F_DUPFD_CLOEXEC, 0))
                   : FD_NEW_FROM_DRIVER(vmm_export_chunk(memory->base, code));
}

/* Inside a scope. */
static ipccache_status_t vmm_make_part(const struct backend_memory *memory,
                                       const struct backend_share *share, struct backend_part *part)
{
    /* Before, because HIP crashes on what may have replaced it; after, to be sure what we got. */
    ipccache_status_t status = hip_check_allocated(memory);
    if (status == IPCCACHE_SUCCESS)
        status = rocr_lock_briefly(&hip_vmm_lookup_lock);
    if (status != IPCCACHE_SUCCESS)
        return status;
    int code = 0;
    int fd = vmm_chunk_fd(memory, share->state, &code);
    int cause = errno;
    pthread_mutex_unlock(&hip_vmm_lookup_lock);
    status = hip_check_allocated(memory);
    if (status != IPCCACHE_SUCCESS) {
        fd_close(fd);
        return status;
    }
    if (fd < 0)
        return rocr_export_failed("a VMM chunk", code, cause);
    part->size = memory->size;
    part->fd = fd;
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t vmm_share_part(const struct backend_memory *memory,
                                        const struct backend_share *share,
                                        struct backend_part *part)
{
    struct hip_scope scope = hip_enter();
    ipccache_status_t status = vmm_make_part(memory, share, part);
    hip_leave(&scope);
    return status;
}

const struct backend_kind hip_vmm_kind = {
    .name = "hip_vmm",
    .backend = &backend_hip,
    .id = IPCCACHE_KIND_VMM,
    .maps = true,
    .on_device = true,
    .chunked = true,
    .no_native_handle = KIND_EXPORT_INSTEAD,
    .stays_idle = true,
    .monitor = MONITOR_POLL,
    .closing = CLOSE_DEVICE_THREAD,
    .share = vmm_share,
    .unshare = vmm_unshare,
    .share_part = vmm_share_part,
    .open = hip_vmm_open,
    .close = hip_vmm_close,
    .set_peer = hip_vmm_set_peer,
    .next_chunk = chunks_next,
};
