/* Mapping an owner's VMM chunks side by side, and giving them back. */
#include "backend/hip/vmm_import.h"

#include "backend/common/chunks.h"
#include "backend/hip/addresses.h"
#include "backend/hip/device.h"
#include "backend/hip/runtime.h"
#include "base/fd.h"
#include "base/fork.h"
#include "base/gate.h"
#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

enum {
    STATE_CHUNKS,    /* those still mapped, the last first */
    STATE_RESERVED,  /* the size of the reservation at the mapping's base, or 0 */
    STATE_FORGOTTEN, /* 1 once only ROCr knows that reservation */
    STATE_STRAY,     /* a chunk that was imported but could not be mapped */
};

struct chunk {
    struct chunk *next;
    char *base;
    size_t size;
    uint64_t id;     /* HIP's buffer id; 0 once HIP no longer lists it */
    void *handle;    /* with the reference that hipMemMap took; NULL once that is dropped */
    bool referenced; /* HIP may still have its reference to ROCr's handle, and never drop it */
};

pthread_mutex_t hip_vmm_lookup_lock = PTHREAD_MUTEX_INITIALIZER;
FORK_ZEROES(hip_vmm_lookup_lock);

/* Before 7.2, keeps one thread's hipMemMap from another's lookup. Taken before hip_vmm_lookup_lock,
 * and held while hipMemMap waits for the null stream. */
static pthread_mutex_t mapping_lock = PTHREAD_MUTEX_INITIALIZER;
FORK_ZEROES(mapping_lock);

static struct chunk *chunk_in(const struct backend_mapping *mapping, int word)
{
    return (struct chunk *)(uintptr_t)mapping->state[word];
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

static int vmm_reserve_for(struct backend_mapping *mapping, size_t size)
{
    void *base = NULL;
    int code = hip.hipMemAddressReserve(&base, size, 0, NULL, 0);
    mapping->base = base;
    mapping->state[STATE_RESERVED] = code == HIP_OK ? size : 0;
    return code;
}

static void vmm_unreserve(struct backend_mapping *mapping)
{
    size_t size = mapping->state[STATE_RESERVED];
    int code = size ? hip.hipMemAddressFree(mapping->base, size) : HIP_OK;
    if (code != HIP_OK)
        log_error("hipMemAddressFree(%p) failed with %s", (void *)mapping->base,
                  hip.hipGetErrorName(code));
    mapping->state[STATE_RESERVED] = 0;
}

static ipccache_status_t vmm_reserve(const struct backend_request *request,
                                     struct backend_mapping *mapping, enum backend_refusal *refusal)
{
    int code = vmm_reserve_for(mapping, request->size);
    return vmm_check_open("hipMemAddressReserve", code, request, refusal);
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

/* Gives HIP's code. On success the chunk is in the list, and has the only reference to its handle.
 */
static int vmm_map_chunk(struct backend_mapping *mapping, struct chunk *chunk)
{
    bool leaks = !hip_at_least(7, 2);
    if (leaks)
        pthread_mutex_lock(&mapping_lock);
    int code = hip.hipMemMap(chunk->base, chunk->size, 0, chunk->handle, 0);
    /* Releases report success whatever happened. */
    if (code == HIP_OK && (chunk->id = hip_buffer_id_or_unknown(chunk->base)) == 0)
        code = HIP_INVALID_VALUE;
    if (code == HIP_OK) {
        (void)hip.hipMemRelease(chunk->handle);
        chunk->referenced = leaks;
        (void)chunk_drop_rocr_references(chunk); /* or else before it is unmapped */
        chunk->next = chunk_in(mapping, STATE_CHUNKS);
        mapping->state[STATE_CHUNKS] = (uintptr_t)chunk;
    }
    if (leaks)
        pthread_mutex_unlock(&mapping_lock);
    return code;
}

static ipccache_status_t vmm_map_fd(const struct backend_request *request,
                                    struct backend_mapping *mapping, int fd, size_t size, char *at,
                                    enum backend_refusal *refusal)
{
    struct chunk *chunk = malloc(sizeof(*chunk));
    if (!chunk)
        return error_no_memory();
    *chunk = (struct chunk){.base = at, .size = size};

    void *os_handle = hip_at_least(7, 1) ? (void *)(intptr_t)fd : &fd;
    int code = hip.hipMemImportFromShareableHandle(&chunk->handle, os_handle, HIP_HANDLE_TYPE_FD);
    if (code != HIP_OK) {
        free(chunk);
        return vmm_check_open("hipMemImportFromShareableHandle", code, request, refusal);
    }
    code = vmm_map_chunk(mapping, chunk);
    if (code != HIP_OK && hip_at_least(7, 2)) {
        (void)hip.hipMemRelease(chunk->handle);
        free(chunk);
    } else if (code != HIP_OK) {
        mapping->state[STATE_STRAY] = (uintptr_t)chunk;
    }
    /* Late 7.x needs the fd open for this. Early 7.x may refuse a range that does not
     * start the reservation, and is served by vmm_finish(). */
    if (code == HIP_OK && hip_at_least(7, 0))
        (void)vmm_set_access(at, size, request->ctx->device, true);
    return vmm_check_open("hipMemMap", code, request, refusal);
}

static ipccache_status_t vmm_map(const struct backend_request *request,
                                 struct backend_mapping *mapping, const struct backend_part *part,
                                 char *at, enum backend_refusal *refusal)
{
    if (part->fd < 0)
        return error_set(IPCCACHE_ERR_INVALID,
                         "the owner sent a VMM chunk without its file descriptor");
    if (part->fd > 0)
        return vmm_map_fd(request, mapping, part->fd, part->size, at, refusal);

    /* With stdin closed it can be 0, which as a pointer is NULL. */
    int fd = FD_NEW(fcntl(part->fd, F_DUPFD_CLOEXEC, 1));
    if (fd < 0)
        return error_system(errno, "cannot duplicate a VMM chunk's file descriptor");
    ipccache_status_t status = vmm_map_fd(request, mapping, fd, part->size, at, refusal);
    fd_close(fd);
    return status;
}

static ipccache_status_t vmm_finish(const struct backend_request *request, char *base,
                                    enum backend_refusal *refusal)
{
    return vmm_check_open("hipMemSetAccess",
                          vmm_set_access(base, request->size, request->ctx->device, true), request,
                          refusal);
}

static void chunk_forget_first(struct backend_mapping *mapping)
{
    struct chunk *first = chunk_in(mapping, STATE_CHUNKS);
    mapping->state[STATE_CHUNKS] = (uintptr_t)first->next;
    free(first);
}

/* After a failed open, which has waited for the null stream already, but must not wait for all. */
static void vmm_undo(struct backend_mapping *mapping)
{
    for (struct chunk *chunk; (chunk = chunk_in(mapping, STATE_CHUNKS)) != NULL;
         chunk_forget_first(mapping)) {
        if (!chunk_drop_rocr_references(chunk))
            break;
        pthread_mutex_lock(&mapping_lock);
        int code = hip.hipMemUnmap(chunk->base, chunk->size);
        pthread_mutex_unlock(&mapping_lock);
        gate_halt_if_outlived();
        if (code != HIP_OK && !hip_is_gone(chunk->base, chunk->id))
            break;
    }
    if (!chunk_in(mapping, STATE_CHUNKS))
        vmm_unreserve(mapping);

    const struct chunk *stray = chunk_in(mapping, STATE_STRAY);
    mapping->size = stray ? stray->size : 0;
    for (const struct chunk *chunk = chunk_in(mapping, STATE_CHUNKS); chunk; chunk = chunk->next)
        mapping->size += chunk->size;
    mapping->left_over = mapping->size > 0;
}

ipccache_status_t hip_vmm_open(const struct backend_request *request,
                               struct backend_mapping *mapping, enum backend_refusal *refusal)
{
    static const struct chunks_driver driver = {vmm_reserve, vmm_map, vmm_finish};
    if (!hip_at_least(6, 2) || !hip.hsa_amd_vmem_unmap || !hip.hsa_amd_vmem_address_free)
        return error_set(IPCCACHE_ERR_UNSUPPORTED,
                         "HIP imports VMM memory only from 6.2; have the owner use hipMalloc");
    struct hip_scope scope = hip_enter_device(request->ctx->device);
    ipccache_status_t status = hip_check_scope(&scope);
    if (status == IPCCACHE_SUCCESS)
        status = chunks_open(&driver, request, request->source, mapping, refusal);
    if (status != IPCCACHE_SUCCESS)
        vmm_undo(mapping);
    hip_leave(&scope);
    return status;
}

/* hipMemUnmap waits for the GPU under a lock that launches need. So its steps are taken one by one:
 * hipFree waits and unlists, then the handle goes. ROCr's mapping is left. */
static ipccache_status_t chunk_unlist(struct chunk *chunk)
{
    /* A reset may have unlisted it. Nothing else can be at an address that we have reserved. */
    bool listed =
        chunk->id == BACKEND_ID_UNKNOWN || (chunk->id && !hip_is_gone(chunk->base, chunk->id));
    ipccache_status_t status =
        listed ? hip_check_wait("hipFree", hip.hipFree(chunk->base)) : IPCCACHE_SUCCESS;
    if (status != IPCCACHE_SUCCESS)
        return status;
    chunk->id = 0;
    /* A release must not be repeated, unless HIP turned it away as it now does every call. */
    int code = chunk->handle ? hip.hipMemRelease(chunk->handle) : HIP_OK;
    if (code != HIP_OK && hip_current_device() < 0)
        return hip_check("hipMemRelease", code);
    chunk->handle = NULL;
    return IPCCACHE_SUCCESS;
}

/* hipMemAddressFree gives the addresses up, and then unlists whatever another thread has been given
 * there meanwhile. While a chunk is still mapped, ROCr refuses the first step and HIP only forgets
 * the reservation. So it is called before the last unmap, and fails. */
static ipccache_status_t vmm_unmap_in_steps(struct backend_mapping *mapping, struct chunk *chunk)
{
    if (!chunk_drop_rocr_references(chunk))
        return error_set(IPCCACHE_ERR_DRIVER, "ROCr does not find the VMM chunk at %p",
                         (void *)chunk->base);
    ipccache_status_t status = chunk_unlist(chunk);
    if (status != IPCCACHE_SUCCESS)
        return status;
    size_t reserved = mapping->state[STATE_RESERVED];
    if (!chunk->next && !mapping->state[STATE_FORGOTTEN])
        (void)hip.hipMemAddressFree(mapping->base, reserved);
    mapping->state[STATE_FORGOTTEN] = !chunk->next;

    pthread_mutex_lock(&hip_vmm_lookup_lock);
    int code = hip.hsa_amd_vmem_unmap(chunk->base, chunk->size);
    pthread_mutex_unlock(&hip_vmm_lookup_lock);
    if (code != 0 && code != ROCR_INVALID_ALLOCATION) /* which says that nothing is mapped */
        return error_driver(IPCCACHE_ERR_DRIVER, code, "hsa_amd_vmem_unmap failed with %d", code);
    if (chunk->next)
        return IPCCACHE_SUCCESS;
    hip_addresses_retire(mapping->base, reserved);
    mapping->state[STATE_RESERVED] = mapping->state[STATE_FORGOTTEN] = 0;
    return IPCCACHE_SUCCESS;
}

static bool vmm_unmap_all(struct backend_mapping *mapping)
{
    for (struct chunk *chunk; (chunk = chunk_in(mapping, STATE_CHUNKS)) != NULL;
         chunk_forget_first(mapping)) {
        ipccache_status_t status =
            hip_is_known()
                ? vmm_unmap_in_steps(mapping, chunk)
                : hip_check_wait("hipMemUnmap", hip.hipMemUnmap(chunk->base, chunk->size));
        if (status != IPCCACHE_SUCCESS && (hip_is_known() || !hip_is_gone(chunk->base, chunk->id)))
            return false;
    }
    vmm_unreserve(mapping);
    return true;
}

/* ROCr's handle can be reached only through a mapping, so a stray needs one before it can go. */
static bool vmm_map_stray(struct backend_mapping *mapping, struct chunk *stray)
{
    if (vmm_reserve_for(mapping, stray->size) != HIP_OK)
        return false;
    stray->base = mapping->base;
    bool mapped = vmm_map_chunk(mapping, stray) == HIP_OK;
    gate_halt_if_outlived();
    if (mapped)
        mapping->state[STATE_STRAY] = 0;
    else
        vmm_unreserve(mapping);
    return mapped;
}

static enum backend_closure vmm_give_back(struct backend_mapping *mapping)
{
    if (!vmm_unmap_all(mapping))
        return BACKEND_CLOSE_FAILED;
    struct chunk *stray = chunk_in(mapping, STATE_STRAY);
    if (stray && !vmm_map_stray(mapping, stray))
        return BACKEND_CLOSE_DEFERRED;
    if (!vmm_unmap_all(mapping))
        return BACKEND_CLOSE_FAILED;
    return mapping->left_over ? BACKEND_LOST : BACKEND_CLOSED;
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
    int code = vmm_set_access(mapping->base, mapping->size, peer, enable);
    hip_leave(&scope);
    if (code == HIP_INVALID_VALUE && enable)
        return error_driver(IPCCACHE_ERR_ACCESS, code,
                            "device %d has no path to the device that holds the VMM memory at %p",
                            peer, (void *)mapping->base);
    return hip_check("hipMemSetAccess", code);
}
