/* Copies and waits on the program's CUDA streams. */
#include "backend/cuda/internal.h"
#include "base/error.h"

/* The default streams are small numbers, and mean those of the current context. */
static bool stream_needs_context(CUstream stream)
{
    CUcontext current = NULL;
    return (uintptr_t)stream <= (uintptr_t)CU_STREAM_PER_THREAD &&
           (cuda.cuCtxGetCurrent(&current) != CUDA_SUCCESS || !current);
}

ipccache_status_t cuda_enter_stream_of(struct cuda_scope *scope, CUcontext context, CUstream stream,
                                       const char *reason)
{
    CUresult result = cuda_enter(scope, context);
    if (result != CUDA_SUCCESS)
        return cuda_check(result, "cuCtxPushCurrent");
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    result = cuda.cuStreamIsCapturing(stream, &capture);
    if (result == CUDA_SUCCESS && capture == CU_STREAM_CAPTURE_STATUS_NONE)
        return IPCCACHE_SUCCESS;
    cuda_leave(scope);
    /* IMPLICIT: work on the default stream would wait for a stream that is being captured. */
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
        return cuda_check(result, "cuStreamIsCapturing");
    return error_driver(IPCCACHE_ERR_UNSUPPORTED, (int)result,
                        "the stream is being captured, and %s", reason);
}

ipccache_status_t cuda_enter_stream(struct cuda_scope *scope, const struct backend_context *ctx,
                                    CUstream stream)
{
    return cuda_enter_stream_of(scope, ctx && stream_needs_context(stream) ? ctx->handle : NULL,
                                stream,
                                "a graph's replays would outlive the mapping; acquire the memory, "
                                "and hold the ref for as long as the graph");
}

/* cuStreamSynchronize trims the imported pools, which is not safe beside another thread's import or
 * free of a pointer (docs/cuda.md). A wait for an event does not trim, but takes a little longer.
 */
static ipccache_status_t stream_finish(CUstream stream)
{
    CUresult result;
    if (cuda_pool_ever_imported() && cuda_event_wait(stream, &result))
        return cuda_check(result, "cuEventSynchronize");
    return cuda_check(cuda.cuStreamSynchronize(stream), "cuStreamSynchronize");
}

/* For a copy that names no context: the primary context of the device at one of its ends. */
static const struct backend_context *copy_find_context(const void *dst, const void *src,
                                                       struct backend_context *ctx)
{
    struct backend_memory memory;
    (void)cuda_query(dst, &memory);
    if (!memory.id)
        (void)cuda_query(src, &memory);
    if (!memory.id)
        return NULL;
    return cuda_get_context(memory.device, ctx) == IPCCACHE_SUCCESS ? ctx : NULL;
}

ipccache_status_t cuda_copy(const struct backend_context *ctx, void *dst, const void *src,
                            size_t size, void *stream)
{
    /* Unlike the default stream, the thread's own neither waits for the program's other streams
     * nor breaks their captures. */
    bool sync = stream == IPCCACHE_SYNC;
    CUstream chosen = sync ? CU_STREAM_PER_THREAD : stream;
    struct backend_context found;
    if (!ctx && stream_needs_context(chosen))
        ctx = copy_find_context(dst, src, &found);

    struct cuda_scope scope;
    ipccache_status_t status = cuda_enter_stream(&scope, ctx, chosen);
    if (status != IPCCACHE_SUCCESS)
        return status;
    status = cuda_check(cuda.cuMemcpyAsync(cuda_address(dst), cuda_address(src), size, chosen),
                        "cuMemcpyAsync");
    if (sync && status == IPCCACHE_SUCCESS)
        status = stream_finish(chosen);
    cuda_leave(&scope);
    return status;
}

ipccache_status_t cuda_stream_wait(const struct backend_context *ctx, void *stream)
{
    /* With no context anywhere there is no default stream, and so no work on it. */
    if (!ctx && stream_needs_context(stream))
        return IPCCACHE_SUCCESS;
    struct cuda_scope scope;
    ipccache_status_t status = cuda_enter_stream(&scope, ctx, stream);
    if (status != IPCCACHE_SUCCESS)
        return status;
    status = stream_finish(stream);
    cuda_leave(&scope);
    return status;
}
