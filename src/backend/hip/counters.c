/* HIP writes and waits with kernels of its own. Registered memory is fine-grained, so the one that
 * waits sees a write by the CPU or by another GPU. */
#include "backend/hip/counters.h"

#include "backend/hip/runtime.h"
#include "backend/hip/stream.h"
#include "base/error.h"

static ipccache_status_t counter_attach(const struct backend_context *ctx, void *page, size_t size,
                                        void **address)
{
    struct hip_scope scope = hip_enter_device(ctx->device);
    ipccache_status_t status = hip_check_scope(&scope);
    if (status == IPCCACHE_SUCCESS)
        status = hip_check("hipHostRegister", hip.hipHostRegister(page, size, 0));
    hip_leave(&scope);
    *address = page; /* HIP looks the device's address up */
    return status;
}

/* In 5.2 the call itself waits only for the default stream. */
static bool counter_detach(const struct backend_context *ctx, void *page)
{
    struct hip_scope scope = hip_enter_device(ctx->device);
    bool idle = scope.code == HIP_OK && hip_wait_quietly();
    int code = idle ? hip.hipHostUnregister(page) : HIP_UNKNOWN;
    hip_leave(&scope);
    return code == HIP_OK || code == HIP_NOT_REGISTERED;
}

static ipccache_status_t counter_queue(const struct backend_context *ctx, void *stream,
                                       enum backend_counter_step step, void *counter,
                                       uint64_t value)
{
    if (stream == HIP_STREAM_LEGACY) /* older releases do not know that name for it */
        stream = NULL;
    struct hip_scope scope = hip_enter_device(ctx->device);
    ipccache_status_t status = hip_check_scope(&scope);
    if (status == IPCCACHE_SUCCESS)
        status = hip_refuse_capture(stream, FENCE_IN_GRAPH);
    if (status == IPCCACHE_SUCCESS && step == COUNTER_WRITE)
        status = hip_check("hipStreamWriteValue64",
                           hip.hipStreamWriteValue64(stream, counter, value, 0));
    else if (status == IPCCACHE_SUCCESS)
        status = hip_check(
            "hipStreamWaitValue64",
            hip.hipStreamWaitValue64(stream, counter, value, HIP_WAIT_AT_LEAST, UINT64_MAX));
    hip_leave(&scope);
    return status;
}

const struct backend_counters hip_counters = {
    .attach = counter_attach,
    .detach = counter_detach,
    .queue = counter_queue,
};
