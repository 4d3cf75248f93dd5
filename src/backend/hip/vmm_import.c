/* Mapping an owner's VMM chunks, and giving them back. In a struct chunk:
 *
 * - `handle` has the reference that hipMemMap took, and is 0 once that is dropped. A chunk with a
 *   handle that is not `mapped` is a stray: it was imported, and hipMemMap failed.
 * - `local_id` is HIP's buffer id, and 0 once HIP no longer lists it.
 * - `referenced` says that HIP may still have its reference to ROCr's handle, and never drop it.
 *
 * A window is `forgotten` once only ROCr knows its reservation. */
#include "backend/hip/vmm_import.h"

#include "backend/common/chunks.h"
#include "backend/hip/addresses.h"
#include "backend/hip/device.h"
#include "backend/hip/runtime.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/fork.h"
#include "base/gate.h"

#include <errno.h>
#include <fcntl.h>

pthread_mutex_t hip_vmm_lookup_lock = PTHREAD_MUTEX_INITIALIZER;
FORK_ZEROES(hip_vmm_lookup_lock);

/* Before 7.2, keeps one thread's hipMemMap from another's lookup. Taken before hip_vmm_lookup_lock,
 * and held while hipMemMap waits for the null stream. */
static pthread_mutex_t mapping_lock = PTHREAD_MUTEX_INITIALIZER;
FORK_ZEROES(mapping_lock);

static void *chunk_handle(const struct chunk *chunk)
{
    return (void *)(uintptr_t)chunk->handle;
}

static ipccache_status_t vmm_check_open(const char *call, int code,
                                        const struct backend_request *request,
                                        enum backend_refusal *refusal)
{
    if (code == HIP_OK)
        return IPCCACHE_SUCCESS;
    if (code == HIP_OUT_OF_MEMORY)
        *refusal = BACKEND_REFUSED_FULL;
    if (code != HIP_INVALID_VALUE)
        return hip_check(call, code);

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

static ipccache_status_t vmm_reserve(const struct backend_request *request, size_t size,
                                     char **base, enum backend_refusal *refusal)
{
    void *reserved = NULL;
    int code = hip.hipMemAddressReserve(&reserved, size, 0, NULL, 0);
    *base = reserved;
    return vmm_check_open("hipMemAddressReserve", code, request, refusal);
}

static void vmm_unreserve(const struct window *window)
{
    /* A used window is not forgotten if its last run was an open that failed. */
    if (window->forgotten || (window->used && hip_is_known()))
        hip_addresses_retire(window->base, window_size(window), window->forgotten);
    else
        hip_addresses_free(window->base, window_size(window));
}

static int vmm_set_access(char *base, size_t size, int device, bool enable)
{
    const struct hip_access access = {{HIP_LOCATION_DEVICE, device},
                                      enable ? HIP_ACCESS_READ_WRITE : HIP_ACCESS_NONE};
    return hip.hipMemSetAccess(base, size, &access, 1);
}

/* Before 7.2, HIP may never drop its reference to ROCr's handle. We drop it now: the handle lives
 * on while it is mapped, and ROCr refuses a release too many. */
static bool chunk_drop_rocr_references(struct chunk *chunk)
{
    uint64_t handle;
    pthread_mutex_lock(&hip_vmm_lookup_lock);
    if (chunk->referenced && hip.hsa_amd_vmem_retain_alloc_handle(&handle, chunk->base) == 0) {
        (void)hip.hsa_amd_vmem_handle_release(handle);
        (void)hip.hsa_amd_vmem_handle_release(handle);
        chunk->referenced = false;
    }
    pthread_mutex_unlock(&hip_vmm_lookup_lock);
    return !chunk->referenced;
}

/* Gives HIP's code. On success the chunk has the only reference to its handle. */
static int vmm_map_chunk(struct chunk *chunk)
{
    bool leaks = !hip_at_least(7, 2);
    if (leaks)
        pthread_mutex_lock(&mapping_lock);
    int code = hip.hipMemMap(chunk->base, chunk->size, 0, chunk_handle(chunk), 0);
    /* Releases report success whatever happened. */
    if (code == HIP_OK && (chunk->local_id = hip_buffer_id_or_unknown(chunk->base)) == 0)
        code = HIP_INVALID_VALUE;
    if (code == HIP_OK) {
        (void)hip.hipMemRelease(chunk_handle(chunk));
        chunk->mapped = true;
        chunk->referenced = leaks;
        (void)chunk_drop_rocr_references(chunk); /* or else before it is unmapped */
    }
    if (leaks)
        pthread_mutex_unlock(&mapping_lock);
    return code;
}

static ipccache_status_t vmm_map_fd(const struct backend_request *request, struct chunk *chunk,
                                    int fd, enum backend_refusal *refusal)
{
    void *handle = NULL;
    void *os_handle = hip_at_least(7, 1) ? (void *)(intptr_t)fd : &fd;
    int code = hip.hipMemImportFromShareableHandle(&handle, os_handle, HIP_HANDLE_TYPE_FD);
    if (code != HIP_OK)
        return vmm_check_open("hipMemImportFromShareableHandle", code, request, refusal);
    chunk->handle = (uintptr_t)handle;
    code = vmm_map_chunk(chunk);
    if (code != HIP_OK && hip_at_least(7, 2)) {
        (void)hip.hipMemRelease(handle);
        chunk->handle = 0;
    }
    /* Late 7.x needs the fd open for this. Early 7.x may refuse a range that does not
     * start the reservation, and is served by vmm_finish(). */
    if (code == HIP_OK && hip_at_least(7, 0))
        (void)vmm_set_access(chunk->base, chunk->size, request->ctx->device, true);
    return vmm_check_open("hipMemMap", code, request, refusal);
}

static ipccache_status_t vmm_map(const struct backend_request *request, struct chunk *chunk,
                                 const struct backend_part *part, enum backend_refusal *refusal)
{
    if (part->fd < 0)
        return error_set(IPCCACHE_ERR_INVALID,
                         "the owner sent a VMM chunk without its file descriptor");
    if (part->fd > 0)
        return vmm_map_fd(request, chunk, part->fd, refusal);

    /* With stdin closed it can be 0, which as a pointer is NULL. */
    int fd = FD_NEW(fcntl(part->fd, F_DUPFD_CLOEXEC, 1));
    if (fd < 0)
        return error_system(errno, "cannot duplicate a VMM chunk's file descriptor");
    ipccache_status_t status = vmm_map_fd(request, chunk, fd, refusal);
    fd_close(fd);
    return status;
}

static ipccache_status_t vmm_finish(const struct backend_request *request, char *base, size_t size,
                                    enum backend_refusal *refusal)
{
    return vmm_check_open("hipMemSetAccess", vmm_set_access(base, size, request->ctx->device, true),
                          request, refusal);
}

/* After a failed open, which has waited for the null stream already, but must not wait for all. */
static bool vmm_undo(struct chunk *chunk)
{
    if (!chunk_drop_rocr_references(chunk))
        return false;
    pthread_mutex_lock(&mapping_lock);
    int code = hip.hipMemUnmap(chunk->base, chunk->size);
    pthread_mutex_unlock(&mapping_lock);
    gate_halt_if_outlived();
    return code == HIP_OK || hip_is_gone(chunk->base, chunk->local_id);
}

/* hipMemUnmap waits for the GPU under a lock that launches need. So its steps are taken one by one:
 * hipFree waits and unlists, then the handle goes. ROCr's mapping is left. */
static ipccache_status_t chunk_unlist(struct chunk *chunk)
{
    /* A reset may have unlisted it. Nothing else can be at an address that we have reserved. */
    bool listed = chunk->local_id == BACKEND_ID_UNKNOWN ||
                  (chunk->local_id && !hip_is_gone(chunk->base, chunk->local_id));
    ipccache_status_t status =
        listed ? hip_check_wait("hipFree", hip.hipFree(chunk->base)) : IPCCACHE_SUCCESS;
    if (status != IPCCACHE_SUCCESS)
        return status;
    chunk->local_id = 0;
    /* A release must not be repeated, unless HIP turned it away as it now does every call. */
    int code = chunk->handle ? hip.hipMemRelease(chunk_handle(chunk)) : HIP_OK;
    if (code != HIP_OK && hip_current_device() < 0)
        return hip_check("hipMemRelease", code);
    chunk->handle = 0;
    return IPCCACHE_SUCCESS;
}

/* hipMemAddressFree gives the addresses up, and then unlists whatever another thread has been given
 * there meanwhile. While a chunk is still mapped, ROCr refuses the first step and HIP only forgets
 * the reservation. So it is called before the last unmap, and fails. */
static ipccache_status_t vmm_unmap_in_steps(struct window *window, struct chunk *chunk, bool last)
{
    if (!chunk_drop_rocr_references(chunk))
        return error_set(IPCCACHE_ERR_DRIVER, "ROCr does not find the VMM chunk at %p",
                         (void *)chunk->base);
    ipccache_status_t status = chunk_unlist(chunk);
    if (status != IPCCACHE_SUCCESS)
        return status;
    if (last && !window->forgotten)
        (void)hip.hipMemAddressFree(window->base, window_size(window));
    window->forgotten |= last;

    pthread_mutex_lock(&hip_vmm_lookup_lock);
    int code = hip.hsa_amd_vmem_unmap(chunk->base, chunk->size);
    pthread_mutex_unlock(&hip_vmm_lookup_lock);
    if (code != 0 && code != ROCR_INVALID_ALLOCATION) /* which says that nothing is mapped */
        return error_driver(IPCCACHE_ERR_DRIVER, code, "hsa_amd_vmem_unmap failed with %d", code);
    return IPCCACHE_SUCCESS;
}

static bool vmm_unmap_chunk(struct window *window, struct chunk *chunk, bool last)
{
    if (hip_is_known())
        return vmm_unmap_in_steps(window, chunk, last) == IPCCACHE_SUCCESS;
    return hip_check_wait("hipMemUnmap", hip.hipMemUnmap(chunk->base, chunk->size)) ==
               IPCCACHE_SUCCESS ||
           hip_is_gone(chunk->base, chunk->local_id);
}

static enum backend_closure vmm_unmap(struct window *window, struct chunk **chunks, size_t count,
                                      enum chunks_unmapping how)
{
    for (size_t i = 0; i < count; i++) {
        struct chunk *chunk = chunks[i];
        /* ROCr's handle can be reached only through a mapping, so a stray needs one to go. */
        if (!chunk->mapped && how != UNMAP_UNDO)
            (void)vmm_map_chunk(chunk);
        gate_halt_if_outlived();
        /* An undo does not wait for the GPU, which may still be at work on a used chunk. */
        if (!chunk->mapped || (how == UNMAP_UNDO && chunk->used))
            return BACKEND_CLOSE_DEFERRED;
        if (how == UNMAP_UNDO
                ? !vmm_undo(chunk)
                : !vmm_unmap_chunk(window, chunk, how == UNMAP_FINAL && i == count - 1))
            return BACKEND_CLOSE_FAILED;
        (void)hip_addresses_clear(chunk->base, chunk->size);
        chunk->spoils_address = chunk->used && !hip_at_least(6, 4); /* see addresses.h */
        chunk->mapped = false;
        chunk->handle = 0;
    }
    return BACKEND_CLOSED;
}

static ipccache_status_t vmm_set_peer_access(char *base, size_t size, int peer, bool enable)
{
    int code = vmm_set_access(base, size, peer, enable);
    if (code == HIP_INVALID_VALUE && enable)
        return error_driver(IPCCACHE_ERR_ACCESS, code,
                            "device %d has no path to the device that holds the VMM memory at %p",
                            peer, (void *)base);
    return hip_check("hipMemSetAccess", code);
}

static const struct chunks_driver vmm_driver = {
    /* Early 7.x checks the size in hipMemSetAccess against the reservation's first chunks. */
    .rules = {.one_chunk_size = true, .lost_in_reset = true, .unmap_waits = true},
    .reserve = vmm_reserve,
    .unreserve = vmm_unreserve,
    .map = vmm_map,
    .finish = vmm_finish,
    .unmap = vmm_unmap,
    .set_peer = vmm_set_peer_access,
};

ipccache_status_t hip_vmm_open(const struct backend_request *request,
                               struct backend_mapping *mapping, enum backend_refusal *refusal)
{
    if (!hip_at_least(6, 2) || !hip.hsa_amd_vmem_unmap || !hip.hsa_amd_vmem_address_free)
        return error_set(IPCCACHE_ERR_UNSUPPORTED,
                         "HIP imports VMM memory only from 6.2; have the owner use hipMalloc");
    struct hip_scope scope = hip_enter_device(request->ctx->device);
    ipccache_status_t status = hip_check_scope(&scope);
    if (status == IPCCACHE_SUCCESS)
        status = chunks_open(&vmm_driver, request, request->source, mapping, refusal);
    hip_leave(&scope);
    return status;
}

static enum backend_closure vmm_give_back(struct backend_mapping *mapping)
{
    return chunks_close(&vmm_driver, mapping);
}

enum backend_closure hip_vmm_close(const struct backend_context *ctx,
                                   struct backend_mapping *mapping, bool background)
{
    return hip_close(ctx, mapping, background, vmm_give_back);
}

ipccache_status_t hip_vmm_set_peer(const struct backend_context *ctx,
                                   struct backend_mapping *mapping, int peer, bool enable)
{
    struct hip_scope scope = hip_enter_device(ctx->device);
    ipccache_status_t status = chunks_set_peer(&vmm_driver, mapping, peer, enable);
    hip_leave(&scope);
    return status;
}
