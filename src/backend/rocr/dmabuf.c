/* The dma-buf comes over our own link, or else from the owner's ROCr. The runtime then opens it
 * from a relay in this process, so that the mapping is one of its own in every respect. */
#include "backend/rocr/dmabuf.h"

#include "backend/rocr/drm.h"
#include "backend/rocr/socket.h"
#include "base/fd.h"
#include "base/fork.h"
#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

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
static int dmabuf_export(const struct rocr *rocr, const void *ptr, int *code)
{
    int fd = -1;
    uint64_t offset;
    *code = rocr->hsa_amd_portable_export_dmabuf(ptr, 1, &fd, &offset);
    if (*code != 0)
        return -1;
    (void)fcntl(fd, F_SETFD, FD_CLOEXEC);
    return fd;
}

static bool dmabuf_can_export(const struct rocr *rocr, const void *ptr)
{
    return rocr->hsa_amd_portable_export_dmabuf &&
           rocr_info(rocr, ptr).type == ROCR_POINTER_ALLOCATED;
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
int rocr_dmabuf_get(const struct rocr *rocr, ipccache_vendor_get_fn get, void *handle, void *ptr)
{
    if (!rocr->dmabuf_mode)
        return get(handle, ptr);
    if (!rocr->leaks)
        return dmabuf_get_without_sigpipe(get, handle, ptr);
    pthread_mutex_lock(&lock);
    int refusal = -1;
    int fd =
        dmabuf_can_export(rocr, ptr) ? FD_KEEP_FROM_DRIVER(dmabuf_export(rocr, ptr, &refusal)) : -1;
    struct rocr_drm_buffer buffer;
    bool begun = fd >= 0 && rocr_drm_begin(&buffer, fd);
    bool has_token = begun && (buffer.token || rocr_drm_set_token(&buffer));
    fd_close(fd);
    int code = dmabuf_get_without_sigpipe(get, handle, ptr);
    if (begun)
        rocr_drm_end(&buffer, has_token);
    pthread_mutex_unlock(&lock);
    if (code == 0 && refusal == 0 && !has_token)
        log_warn_once("ROCm 7.2 leaks what it exports in dma-buf mode, and libdrm could not undo "
                      "that, so a free will not give it back; set " ROCR_MODE_VARIABLE "=1");
    return code;
}

ipccache_status_t
rocr_dmabuf_share_part(const struct rocr *rocr, const struct backend_memory *memory,
                       enum rocr_mode mode,
                       ipccache_status_t (*check_allocated)(const struct backend_memory *memory),
                       struct backend_part *part)
{
    part->size = memory->size;
    int code = 0;
    ipccache_status_t status = rocr_lock_briefly(&lock);
    if (status != IPCCACHE_SUCCESS)
        return status;
    bool wanted = mode == ROCR_MODE_DMABUF && rocr->known && dmabuf_can_export(rocr, memory->base);
    int fd = wanted ? FD_NEW_FROM_DRIVER(dmabuf_export(rocr, memory->base, &code)) : -1;
    int cause = errno;
    pthread_mutex_unlock(&lock);

    /* Afterwards, to be sure what we got. */
    status = check_allocated(memory);
    if (status != IPCCACHE_SUCCESS) {
        fd_close(fd);
        return status;
    }
    if (wanted && fd < 0)
        return rocr_export_failed("a dma-buf", code, cause);
    part->fd = fd;
    return IPCCACHE_SUCCESS;
}

/* ---- The holder's side ---- */

ipccache_status_t rocr_dmabuf_fetch(const struct rocr_import *import, int *dmabuf)
{
    const struct backend_request *request = import->request;
    struct backend_part part = {.fd = -1};
    if (request->owner_features & OWNER_SENDS_DEVICE_PARTS) {
        ipccache_status_t status = request->source->next(request->source, &part);
        if (status != IPCCACHE_SUCCESS)
            return status;
    }
    if (!import->rocr->known)
        return IPCCACHE_SUCCESS;
    if (part.fd >= 0) {
        *dmabuf = FD_NEW(fcntl(part.fd, F_DUPFD_CLOEXEC, 0));
        return *dmabuf < 0 ? error_system(errno, "cannot duplicate a dma-buf") : IPCCACHE_SUCCESS;
    }
    /* With our own pid we would be asking ourselves, which import->attach refuses. */
    uint32_t pid = import->words[ROCR_WORD_PID];
    if (!import->rocr->plain_server || pid == (uint32_t)getpid())
        return IPCCACHE_SUCCESS;
    uint64_t address;
    memcpy(&address, &import->words[ROCR_WORD_ADDRESS], sizeof(address));
    return rocr_socket_ask(pid, address, dmabuf);
}

/* Another token means another buffer at that address. But the owner's ROCr may clear the token of a
 * live one, which for tracked memory we know better. */
static bool dmabuf_is_replaced(const struct rocr_import *import, uint32_t token)
{
    return !(import->request->owner_features & OWNER_SENDS_DEVICE_PARTS) &&
           token != import->words[ROCR_WORD_TOKEN] && (token || !import->request->source);
}

static ipccache_status_t dmabuf_open_relayed(struct rocr_import *import, int dmabuf, uint32_t token)
{
    uint32_t words[ROCR_HANDLE_WORDS];
    memcpy(words, import->words, sizeof(words));
    words[ROCR_WORD_TOKEN] = token;
    struct rocr_relay relay;
    int tries = 0;
    do {
        ipccache_status_t status = rocr_relay_start(&relay, dmabuf);
        if (status != IPCCACHE_SUCCESS)
            return status;
        words[ROCR_WORD_PID] = relay.id;
        import->code = import->attach(import, words, true);
        rocr_relay_stop(&relay);
    } while (import->code == import->refused && relay.hung_up && ++tries < MOST_TRIES);
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t dmabuf_open_undoing_leak(struct rocr_import *import, int dmabuf)
{
    struct rocr_drm_buffer buffer;
    if (!rocr_drm_begin(&buffer, dmabuf)) {
        if (errno == EMFILE)
            return error_system(EMFILE, "cannot hand a dma-buf to ROCr");
        import->leaked = true;
        return dmabuf_open_relayed(import, dmabuf, import->words[ROCR_WORD_TOKEN]);
    }
    ipccache_status_t status =
        dmabuf_is_replaced(import, buffer.token)
            ? error_set(IPCCACHE_ERR_STALE, "the handle's memory has been freed")
            : dmabuf_open_relayed(import, dmabuf, buffer.token);
    rocr_drm_end(&buffer, true);
    return status;
}

ipccache_status_t rocr_dmabuf_open(struct rocr_import *import, int dmabuf)
{
    pthread_mutex_lock(&lock);
    errno = 0;
    ipccache_status_t status =
        import->rocr->leaks ? dmabuf_open_undoing_leak(import, dmabuf)
                            : dmabuf_open_relayed(import, dmabuf, import->words[ROCR_WORD_TOKEN]);
    pthread_mutex_unlock(&lock);
    return status;
}
