/* Counters in registered host memory, which streams write and wait for. */
#include "backend/cuda/internal.h"
#include "base/error.h"

static ipccache_status_t counter_attach(const struct backend_context *ctx, void *page, size_t size,
                                        void **address)
{
    struct cuda_scope scope;
    ipccache_status_t status = cuda_enter_context(&scope, ctx);
    if (status != IPCCACHE_SUCCESS)
        return status;
    status = cuda_check(cuda.cuMemHostRegister(
                            page, size, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP),
                        "cuMemHostRegister");
    if (status == IPCCACHE_SUCCESS) {
        CUdeviceptr mapped = 0;
        status = cuda_check(cuda.cuMemHostGetDevicePointer(&mapped, page, 0),
                            "cuMemHostGetDevicePointer");
        if (status != IPCCACHE_SUCCESS)
            cuda_log_failure(cuda.cuMemHostUnregister(page), "cuMemHostUnregister");
        *address = cuda_pointer(mapped);
    }
    cuda_leave(&scope);
    return status;
}

static bool counter_detach(const struct backend_context *ctx, void *page)
{
    if (cuda_context_lost(ctx)) /* and the registration with it */
        return true;
    struct cuda_scope scope;
    if (cuda_enter(&scope, ctx->handle) != CUDA_SUCCESS)
        return false;
    CUresult result = cuda.cuMemHostUnregister(page);
    cuda_leave(&scope);
    return result == CUDA_SUCCESS;
}

static ipccache_status_t counter_queue(const struct backend_context *ctx, void *stream,
                                       enum backend_counter_step step, void *counter,
                                       uint64_t value)
{
    struct cuda_scope scope;
    ipccache_status_t status = cuda_enter_stream_of(&scope, ctx->handle, stream, FENCE_IN_GRAPH);
    if (status != IPCCACHE_SUCCESS)
        return status;
    CUdeviceptr address = cuda_address(counter);
    CUresult result = step == COUNTER_WRITE ? cuda.cuStreamWriteValue64(stream, address, value, 0)
                                            : cuda.cuStreamWaitValue64(stream, address, value,
                                                                       CU_STREAM_WAIT_VALUE_GEQ);
    cuda_leave(&scope);
    return cuda_check(result,
                      step == COUNTER_WRITE ? "cuStreamWriteValue64" : "cuStreamWaitValue64");
}

const struct backend_counters cuda_counters = {
    .attach = counter_attach,
    .detach = counter_detach,
    .queue = counter_queue,
};
