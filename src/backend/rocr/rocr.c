/* Binding ROCr, and what both back ends ask of it. */
#include "backend/rocr/rocr.h"

#include "backend/loader.h"
#include "backend/rocr/drm.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"

#include <errno.h>
#include <stdlib.h>

ipccache_status_t rocr_bind(struct rocr *rocr, void *library)
{
#define REQUIRED(name, parameters) {#name, offsetof(struct rocr, name), false},
#define OPTIONAL(name, parameters) {#name, offsetof(struct rocr, name), true},
    static const struct loader_symbol symbols[] = {ROCR_FUNCTIONS(REQUIRED)
                                                       ROCR_DMABUF_FUNCTIONS(OPTIONAL)};
    ipccache_status_t status =
        loader_bind(library, ROCR_SONAME, symbols, sizeof(symbols) / sizeof(*symbols), rocr);
    if (status == IPCCACHE_SUCCESS)
        rocr_drm_bind(library);
    return status;
}

unsigned rocr_minor(const struct rocr *rocr)
{
    uint16_t minor = 0;
    return rocr->hsa_system_get_info(ROCR_INFO_AMD_MINOR, &minor) == 0 ? minor : 0;
}

void rocr_find_mode(struct rocr *rocr, bool dmabuf_by_default)
{
    const char *legacy = getenv(ROCR_MODE_VARIABLE);
    if (dmabuf_by_default)
        rocr->dmabuf_mode = !legacy || strcmp(legacy, "1") != 0;
    else
        rocr->dmabuf_mode = rocr->has_modes && legacy && strcmp(legacy, "0") == 0;
    rocr->leaks = dmabuf_by_default && rocr->known && rocr_minor(rocr) == ROCR_MINOR_7_2;
}

struct fork_question {
    const struct rocr *rocr;
    bool forked;
};

/* In a forked child, ROCr refuses whatever needs the kernel. It also refuses this question if the
 * kernel is too old for it. */
static int rocr_ask_first_gpu(uint64_t agent, void *arg)
{
    struct fork_question *question = arg;
    const struct rocr *rocr = question->rocr;
    int type = 0;
    if (rocr->hsa_agent_get_info(agent, ROCR_AGENT_TYPE, &type) != 0 || type != ROCR_AGENT_GPU)
        return 0;
    uint64_t free_bytes;
    question->forked = rocr->hsa_agent_get_info(agent, ROCR_AGENT_FREE_MEMORY, &free_bytes) != 0 &&
                       rocr_kfd_tells_free_memory();
    return 1;
}

bool rocr_is_forked(const struct rocr *rocr)
{
    struct fork_question question = {rocr, false};
    (void)rocr->hsa_iterate_agents(rocr_ask_first_gpu, &question);
    return question.forked;
}

bool rocr_is_running(const struct rocr *rocr)
{
    uint16_t major;
    return rocr->hsa_system_get_info(ROCR_INFO_VERSION_MAJOR, &major) == 0;
}

struct rocr_pointer_info rocr_info(const struct rocr *rocr, const void *ptr)
{
    struct rocr_pointer_info info = {.size = sizeof(info)};
    if (rocr->hsa_amd_pointer_info(ptr, &info, NULL, NULL, NULL) != 0)
        info.type = 0;
    return info;
}

int rocr_watch(const struct rocr *rocr, void *base, rocr_free_callback callback, void *arg)
{
    /* ROCr does not count registrations, so one made for an earlier export goes only now. */
    (void)rocr->hsa_amd_deregister_deallocation_callback(base, callback);
    return rocr->hsa_amd_register_deallocation_callback(base, callback, arg);
}

ipccache_status_t rocr_export_failed(const char *what, int code, int cause)
{
    if (code == 0 || fd_room(1) == 0)
        return error_system(code ? EMFILE : cause, "cannot export %s", what);
    return error_driver(IPCCACHE_ERR_DRIVER, code, "exporting %s failed with %d", what, code);
}

ipccache_status_t rocr_lock_briefly(pthread_mutex_t *lock)
{
    for (uint64_t deadline = clock_after(10 * CLOCK_MS); pthread_mutex_trylock(lock) != 0;)
        if (!clock_pause(deadline))
            return error_set(IPCCACHE_ERR_AGAIN, "another of its threads is in a call into ROCr");
    return IPCCACHE_SUCCESS;
}
