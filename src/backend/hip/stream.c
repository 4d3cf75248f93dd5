/* Copies on HIP streams, and waits for them. A device is always current, so NULL means its stream.
 */
#include "backend/hip/stream.h"

#include "backend/hip/device.h"
#include "backend/hip/event.h"
#include "backend/hip/runtime.h"
#include "base/error.h"

#include <semaphore.h>

ipccache_status_t hip_refuse_capture(void *stream, const char *reason)
{
    int state = HIP_CAPTURE_NONE;
    int code = hip.hipStreamIsCapturing(stream, &state);
    if (code == HIP_CAPTURE_IMPLICIT || (code == HIP_OK && state != HIP_CAPTURE_NONE))
        return error_set(IPCCACHE_ERR_UNSUPPORTED, "the stream is being captured, and %s", reason);
    return hip_check("hipStreamIsCapturing", code);
}

static ipccache_status_t stream_refuse_capture(void *stream)
{
    return hip_refuse_capture(
        stream, "a graph would outlive the mapping; hold a ref for as long as the graph");
}

static ipccache_status_t stream_enqueue_copy(void *dst, const void *src, size_t size, void *stream)
{
    return hip_check("hipMemcpyAsync",
                     hip.hipMemcpyAsync(dst, src, size, HIP_COPY_DEFAULT, stream));
}

static void stream_wake(void *stream, int status, void *reached)
{
    (void)stream;
    (void)status;
    sem_post(reached);
}

/* While any stream is captured, 6.0 refuses to wait for another, even in a relaxed thread. */
static ipccache_status_t stream_synchronize(void *stream)
{
    int code = hip.hipStreamSynchronize(stream);
    if (code != HIP_CAPTURE_UNSUPPORTED)
        return hip_check("hipStreamSynchronize", code);
    sem_t reached;
    sem_init(&reached, 0, 0);
    code = hip.hipStreamAddCallback(stream, stream_wake, &reached, 0);
    while (code == HIP_OK && sem_wait(&reached) != 0)
        continue;
    sem_destroy(&reached);
    return hip_check("hipStreamAddCallback", code);
}

/* Not hipMemcpy, which breaks every capture and returns early between device buffers. */
static ipccache_status_t stream_copy_now(int device, void *dst, const void *src, size_t size)
{
    struct hip_scope scope = hip_enter_device(device);
    void *stream = NULL;
    ipccache_status_t status = hip_device_stream(&stream);
    if (status == IPCCACHE_SUCCESS)
        status = stream_enqueue_copy(dst, src, size, stream);
    if (status == IPCCACHE_SUCCESS)
        status = stream_synchronize(stream);
    hip_leave(&scope);
    return status;
}

ipccache_status_t hip_copy(const struct backend_context *ctx, void *dst, const void *src,
                           size_t size, void *stream)
{
    if (stream == IPCCACHE_SYNC)
        return stream_copy_now(ctx ? ctx->device : IPCCACHE_CURRENT_DEVICE, dst, src, size);

    struct hip_scope scope = hip_enter();
    ipccache_status_t status = stream_refuse_capture(stream);
    if (status == IPCCACHE_SUCCESS)
        status = stream_enqueue_copy(dst, src, size, stream);
    hip_leave(&scope);
    return status;
}

ipccache_status_t hip_stream_wait(const struct backend_context *ctx, void *stream)
{
    (void)ctx;
    struct hip_scope scope = hip_enter_device(IPCCACHE_CURRENT_DEVICE);
    ipccache_status_t status = stream_refuse_capture(stream);
    if (status == IPCCACHE_SUCCESS)
        status = stream_synchronize(stream);
    hip_leave(&scope);
    return status;
}

ipccache_status_t hip_event_record(const struct backend_context *ctx, void *stream, void **event)
{
    (void)ctx;
    struct hip_scope scope = hip_enter();
    ipccache_status_t status = stream_refuse_capture(stream);
    if (status == IPCCACHE_SUCCESS)
        status = hip_event_enqueue(stream, event);
    hip_leave(&scope);
    return status;
}
