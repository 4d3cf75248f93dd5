/* Opening one of ROCr's IPC handles in either mode, and finding why that was refused. */
#include "backend/rocr/ipc.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/process.h"

#include <errno.h>
#include <signal.h>

const uint64_t rocr_ipc_mask[BACKEND_HANDLE_WORDS] = {UINT64_MAX, UINT64_MAX, UINT64_MAX,
                                                      UINT64_MAX, UINT64_MAX};

static ipccache_status_t ipc_wrong_mode(const struct rocr *rocr, int code)
{
    return error_driver(IPCCACHE_ERR_UNSUPPORTED, code,
                        "the handle was made in ROCm's %s IPC mode, and this process runs in %s "
                        "mode; give both processes the same " ROCR_MODE_VARIABLE
                        " (1 if either has ROCm before 6.3)",
                        rocr->dmabuf_mode ? "legacy" : "dma-buf",
                        rocr->dmabuf_mode ? "dma-buf" : "legacy");
}

ipccache_status_t rocr_ipc_inspect(const struct rocr *rocr, enum rocr_mode mode,
                                   struct backend_traits *traits)
{
    if (mode == ROCR_MODE_DMABUF && !rocr->has_modes)
        return ipc_wrong_mode(rocr, 0);
    *traits = (struct backend_traits){
        .self_contained = true, .may_repeat = mode != ROCR_MODE_LEGACY, .maps_anew = rocr->known};
    return IPCCACHE_SUCCESS;
}

enum backend_idling rocr_ipc_idling(const struct rocr *rocr, enum rocr_mode mode)
{
    return mode == ROCR_MODE_LEGACY || rocr->known ? BACKEND_IDLE_PINS : BACKEND_IDLE_OBSTRUCTS;
}

static ipccache_status_t ipc_attach(struct rocr_import *import)
{
    int dmabuf = -1;
    ipccache_status_t status = IPCCACHE_SUCCESS;
    bool by_dmabuf = import->mode == ROCR_MODE_DMABUF && import->rocr->dmabuf_mode;
    if (by_dmabuf && !import->words[ROCR_WORD_IS_HOST])
        status = rocr_dmabuf_fetch(import, &dmabuf);
    if (status != IPCCACHE_SUCCESS)
        return status;
    if (dmabuf >= 0) {
        status = rocr_dmabuf_open(import, dmabuf);
        fd_close(dmabuf);
        return status;
    }
    import->leaked = by_dmabuf && import->rocr->leaks;
    import->code = import->attach(import, import->words, false);
    return IPCCACHE_SUCCESS;
}

ipccache_status_t rocr_ipc_open(struct rocr_import *import, enum backend_refusal *refusal)
{
    /* ROCr would take the name's bytes for a pid, and try that for 10 s. */
    if (import->mode == ROCR_MODE_LEGACY && import->rocr->dmabuf_mode)
        return ipc_wrong_mode(import->rocr, 0);
    ipccache_status_t status = ipc_attach(import);
    if (status == IPCCACHE_ERR_NO_RESOURCES && error_last()->code == EMFILE)
        *refusal = BACKEND_REFUSED_FULL;
    return status;
}

/* The owner may have freed it too lately for its page to show that. */
static ipccache_status_t ipc_ask_if_freed(const struct rocr_import *import)
{
    const struct backend_request *request = import->request;
    if (!(request->owner_features & OWNER_SENDS_DEVICE_PARTS) || import->rocr->dmabuf_mode)
        return IPCCACHE_SUCCESS; /* In dma-buf mode it has been asked already. */
    struct backend_part part;
    ipccache_status_t status = request->source->next(request->source, &part);
    bool settled = status == IPCCACHE_ERR_STALE || status == IPCCACHE_ERR_AGAIN;
    return settled ? status : IPCCACHE_SUCCESS;
}

ipccache_status_t rocr_ipc_blame(const struct rocr_import *import)
{
    bool by_dmabuf = import->mode == ROCR_MODE_DMABUF;
    if (import->mode != ROCR_MODE_UNKNOWN && by_dmabuf != import->rocr->dmabuf_mode)
        return ipc_wrong_mode(import->rocr, import->code);
    pid_t pid = (pid_t)import->words[ROCR_WORD_PID];
    if (by_dmabuf && !import->request->source && kill(pid, 0) != 0 && errno == ESRCH)
        return error_driver(IPCCACHE_ERR_UNREACHABLE, import->code,
                            "the handle's owner, process %d, is gone or in another container", pid);
    return ipc_ask_if_freed(import);
}

bool rocr_ipc_owned_elsewhere(const struct backend_request *request)
{
    return request->owner && request->owner != process_id();
}

ipccache_status_t rocr_ipc_refuse_own_pid(const struct backend_request *request, int code)
{
    if (rocr_ipc_owned_elsewhere(request))
        return error_driver(IPCCACHE_ERR_UNREACHABLE, code,
                            "the owner has this process's pid in another container, and ROCm's "
                            "dma-buf IPC mode finds owners by pid; share the pid namespace, or "
                            "set " ROCR_MODE_VARIABLE "=1 in both");
    return error_driver(IPCCACHE_ERR_INVALID, code,
                        "ROCm does not open a handle in a process with its maker's pid; make it "
                        "with ipc_handle_get instead");
}

enum backend_closure rocr_ipc_report_leak(void)
{
    (void)error_set(IPCCACHE_ERR_DRIVER,
                    "ROCm 7.2 leaks what it imports in dma-buf mode, and libdrm could not undo "
                    "that; set " ROCR_MODE_VARIABLE "=1");
    return BACKEND_CLOSE_LEAKED;
}
