/* Copies by ROCr, which has no streams. Where the program has HIP, a stream is one of HIP's. HIP
 * cannot copy memory that it does not know, so the caller waits for the stream and then for ROCr.
 */
#include "backend/hsa/runtime.h"
#include "base/error.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    STAGE_SIZE = 1 << 20
};

/* Stands for an event that is done as soon as it is recorded. */
static char no_work;

/* *streams is NULL if there is no work to come after. */
static ipccache_status_t stream_find(void *stream, const struct backend_streams **streams)
{
    const struct backend *upper =
        stream == IPCCACHE_SYNC ? NULL : backend_try_gpu(backend_hsa.upper->id);
    *streams = upper ? upper->streams : NULL;
    if (upper || !stream || stream == IPCCACHE_SYNC)
        return IPCCACHE_SUCCESS;
    return error_set(IPCCACHE_ERR_UNSUPPORTED,
                     "ROCr has no streams, and HIP is not in use; pass IPCCACHE_SYNC");
}

static ipccache_status_t stream_wait(const struct backend_context *ctx, void *stream)
{
    (void)ctx;
    const struct backend_streams *streams;
    ipccache_status_t status = stream_find(stream, &streams);
    return streams ? streams->wait(NULL, stream) : status;
}

/* What ROCr knows of one end of a copy. */
struct end {
    struct rocr_pointer_info info;
    bool on_host;
    uint32_t user_count;
    uint64_t *users; /* the agents that have been given access; the caller frees it */
};

static ipccache_status_t end_describe(const void *ptr, struct end *end)
{
    end->info.size = sizeof(end->info);
    errno = 0;
    int code = hsa.rocr.hsa_amd_pointer_info(ptr, &end->info, (void *)malloc, &end->user_count,
                                             &end->users);
    if (code == ROCR_OUT_OF_RESOURCES && errno == ENOMEM) /* from that malloc */
        return error_no_memory();
    if (code != 0 || end->info.type == 0)
        return hsa_check("hsa_amd_pointer_info", code);
    /* ROCr's copy would take it for host memory, and read it with the CPU. */
    if (!end->info.owner)
        return error_set(IPCCACHE_ERR_UNSUPPORTED,
                         "ROCr cannot copy the memory of a GPU that ROCR_VISIBLE_DEVICES hides");
    int device;
    ipccache_status_t status = hsa_device_of_agent(end->info.owner, &device);
    end->on_host = device < 0;
    return status;
}

/* ROCr's copy pins ordinary host memory for the GPU, but takes its own to be open to that already.
 * If it is not, the GPU faults and the process is aborted. */
static bool end_is_closed_to(const struct end *end, const struct end *other)
{
    for (uint32_t i = 0; end->on_host && i < end->user_count; i++)
        if (end->users[i] == other->info.owner)
            return false;
    return end->on_host;
}

static ipccache_status_t copy_in_stages(char *dst, const char *src, size_t size, bool from_host)
{
    void *stage = malloc(size < STAGE_SIZE ? size : STAGE_SIZE);
    if (!stage)
        return error_no_memory();
    int code = 0;
    for (size_t done = 0; done < size && code == 0; done += STAGE_SIZE) {
        size_t step = size - done < STAGE_SIZE ? size - done : STAGE_SIZE;
        code = from_host ? hsa.hsa_memory_copy(dst + done, memcpy(stage, src + done, step), step)
                         : hsa.hsa_memory_copy(stage, src + done, step);
        if (!from_host && code == 0)
            memcpy(dst + done, stage, step);
    }
    free(stage);
    return hsa_check("hsa_memory_copy", code);
}

static ipccache_status_t stream_copy(const struct backend_context *ctx, void *dst, const void *src,
                                     size_t size, void *stream)
{
    struct end to = {0};
    struct end from = {0};
    ipccache_status_t status = stream_wait(ctx, stream);
    if (status == IPCCACHE_SUCCESS)
        status = end_describe(dst, &to);
    if (status == IPCCACHE_SUCCESS)
        status = end_describe(src, &from);
    if (status == IPCCACHE_SUCCESS)
        status = end_is_closed_to(&to, &from) || end_is_closed_to(&from, &to)
                     ? copy_in_stages(dst, src, size, from.on_host)
                     : hsa_check("hsa_memory_copy", hsa.hsa_memory_copy(dst, src, size));
    free(to.users);
    free(from.users);
    return status;
}

static ipccache_status_t stream_record_event(const struct backend_context *ctx, void *stream,
                                             void **event)
{
    (void)ctx;
    const struct backend_streams *streams;
    ipccache_status_t status = stream_find(stream, &streams);
    *event = &no_work;
    return streams ? streams->event_record(NULL, stream, event) : status;
}

static bool stream_event_done(void *event)
{
    return event == &no_work || backend_hsa.upper->streams->event_done(event);
}

const struct backend_streams hsa_streams = {
    .copy = stream_copy,
    .wait = stream_wait,
    .event_record = stream_record_event,
    .event_done = stream_event_done,
};
