/* The dma-buf comes over our own link, or else from the owner's ROCr. HIP then opens it from a
 * relay in this process, so that the mapping is one of HIP's own in every respect. */
#include "backend/hip/dmabuf.h"

#include "backend/hip/drm.h"
#include "backend/hip/handle.h"
#include "backend/hip/import.h"
#include "backend/hip/runtime.h"
#include "backend/hip/socket.h"
#include "base/fd.h"
#include "base/fork.h"
#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

/* 6.3.3. An earlier ROCr may expect a second connection from its client. */
#define FIRST_PLAIN_SERVER (HIP_RELEASE(6, 3) + 42134)

enum {
    MOST_TRIES = 1000 /* of an open that ROCr keeps giving up */
};

/* Held over calls into ROCr that wait neither for the GPU nor for another process. It keeps
 * libdrm's counts still, and our imports off an address that is being exported: ROCr would crash.
 */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
FORK_ZEROES(lock);

/* ---- The owner's side ---- */

/* With the lock. Gives the fd, or -1 with ROCr's code. */
static int dmabuf_export(const void *ptr, int *code)
{
    int fd = -1;
    uint64_t offset;
    *code = hip.hsa_amd_portable_export_dmabuf(ptr, 1, &fd, &offset);
    if (*code != 0)
        return -1;
    (void)fcntl(fd, F_SETFD, FD_CLOEXEC);
    return fd;
}

static bool dmabuf_can_export(const void *ptr)
{
    return hip.hsa_amd_portable_export_dmabuf && hip_rocr_info(ptr).type == ROCR_POINTER_ALLOCATED;
}

/* The first handle starts ROCr's thread, which inherits this mask. Else its answer to a holder that
 * has died or given up would kill the process. */
static int dmabuf_get_without_sigpipe(ipccache_vendor_get_fn get, void *handle, void *ptr)
{
    sigset_t sigpipe;
    sigset_t before;
    sigemptyset(&sigpipe);
    sigaddset(&sigpipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &sigpipe, &before);
    int code = get(handle, ptr);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return code;
}

/* If ROCr has to make the token, it keeps a pointer to libdrm's object, and clears the token when
 * that one allocation is freed, though its neighbours' handles need it. So we make it first. */
int hip_dmabuf_get(ipccache_vendor_get_fn get, void *handle, void *ptr)
{
    if (!hip.dmabuf_mode)
        return get(handle, ptr);
    if (!hip_drm_leaks())
        return dmabuf_get_without_sigpipe(get, handle, ptr);
    pthread_mutex_lock(&lock);
    int refusal = -1;
    int fd = dmabuf_can_export(ptr) ? FD_KEEP_FROM_DRIVER(dmabuf_export(ptr, &refusal)) : -1;
    struct hip_drm_buffer buffer;
    bool begun = fd >= 0 && hip_drm_begin(&buffer, fd);
    bool has_token = begun && (buffer.token || hip_drm_set_token(&buffer));
    fd_close(fd);
    int code = dmabuf_get_without_sigpipe(get, handle, ptr);
    if (begun)
        hip_drm_end(&buffer, has_token);
    pthread_mutex_unlock(&lock);
    if (code == HIP_OK && refusal == 0 && !has_token)
        log_warn_once("ROCm 7.2 leaks what it exports in dma-buf mode, and libdrm could not undo "
                      "that, so hipFree will not give it back; set " HIP_MODE_VARIABLE "=1");
    return code;
}

ipccache_status_t hip_dmabuf_share_part(const struct backend_memory *memory,
                                        const struct hip_handle *handle, struct backend_part *part)
{
    part->size = memory->size;
    int code = 0;
    ipccache_status_t status = hip_lock_briefly(&lock);
    if (status != IPCCACHE_SUCCESS)
        return status;
    bool wanted =
        hip_mode_of(handle) == HIP_MODE_DMABUF && hip_is_known() && dmabuf_can_export(memory->base);
    int fd = wanted ? FD_NEW_FROM_DRIVER(dmabuf_export(memory->base, &code)) : -1;
    int cause = errno;
    pthread_mutex_unlock(&lock);

    /* Afterwards, to be sure what we got. */
    status = hip_check_allocated(memory);
    if (status != IPCCACHE_SUCCESS) {
        fd_close(fd);
        return status;
    }
    if (wanted && fd < 0)
        return hip_export_failed("a dma-buf", code, cause);
    part->fd = fd;
    return IPCCACHE_SUCCESS;
}

/* ---- The holder's side ---- */

ipccache_status_t hip_dmabuf_fetch(const struct backend_request *request,
                                   const struct hip_handle *handle, int *dmabuf)
{
    struct backend_part part = {.fd = -1};
    if (request->owner_features & OWNER_SENDS_DEVICE_PARTS) {
        ipccache_status_t status = request->source->next(request->source, &part);
        if (status != IPCCACHE_SUCCESS)
            return status;
    }
    if (!hip_is_known())
        return IPCCACHE_SUCCESS;
    if (part.fd >= 0) {
        *dmabuf = FD_NEW(fcntl(part.fd, F_DUPFD_CLOEXEC, 0));
        return *dmabuf < 0 ? error_system(errno, "cannot duplicate a dma-buf") : IPCCACHE_SUCCESS;
    }
    /* With our own pid we would be asking ourselves, and HIP refuses that. */
    if (hip.version < FIRST_PLAIN_SERVER || handle->pid == getpid())
        return IPCCACHE_SUCCESS;
    uint64_t address;
    memcpy(&address, &handle->rocr[HIP_WORD_ADDRESS], sizeof(address));
    return hip_socket_ask(handle->rocr[HIP_WORD_PID], address, dmabuf);
}

/* Another token means another buffer at that address. But the owner's ROCr may clear the token of a
 * live one, which for tracked memory we know better. */
static bool dmabuf_is_replaced(const struct backend_request *request,
                               const struct hip_handle *handle, uint32_t token)
{
    return !(request->owner_features & OWNER_SENDS_DEVICE_PARTS) &&
           token != handle->rocr[HIP_WORD_TOKEN] && (token || !request->source);
}

static ipccache_status_t dmabuf_open_relayed(struct hip_handle handle, int dmabuf,
                                             struct backend_mapping *mapping, int *code)
{
    struct hip_relay relay;
    int tries = 0;
    do {
        ipccache_status_t status = hip_relay_start(&relay, dmabuf);
        if (status != IPCCACHE_SUCCESS)
            return status;
        handle.rocr[HIP_WORD_PID] = relay.id;
        handle.pid = 0;
        *code = hip_import_open(handle, mapping);
        hip_relay_stop(&relay);
    } while (*code == HIP_INVALID_POINTER && relay.hung_up && ++tries < MOST_TRIES);
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t dmabuf_open_undoing_leak(const struct backend_request *request,
                                                  struct hip_handle handle, int dmabuf,
                                                  struct backend_mapping *mapping, int *code)
{
    struct hip_drm_buffer buffer;
    if (!hip_drm_begin(&buffer, dmabuf)) {
        if (errno == EMFILE)
            return error_system(EMFILE, "cannot hand a dma-buf to ROCr");
        hip_import_set_leaked(mapping);
        return dmabuf_open_relayed(handle, dmabuf, mapping, code);
    }
    bool replaced = dmabuf_is_replaced(request, &handle, buffer.token);
    handle.rocr[HIP_WORD_TOKEN] = buffer.token;
    ipccache_status_t status =
        replaced ? error_set(IPCCACHE_ERR_STALE, "the handle's memory has been freed")
                 : dmabuf_open_relayed(handle, dmabuf, mapping, code);
    hip_drm_end(&buffer, true);
    return status;
}

ipccache_status_t hip_dmabuf_open(const struct backend_request *request, struct hip_handle handle,
                                  int dmabuf, struct backend_mapping *mapping, int *code)
{
    pthread_mutex_lock(&lock);
    errno = 0;
    ipccache_status_t status =
        hip_drm_leaks() ? dmabuf_open_undoing_leak(request, handle, dmabuf, mapping, code)
                        : dmabuf_open_relayed(handle, dmabuf, mapping, code);
    pthread_mutex_unlock(&lock);
    return status;
}
