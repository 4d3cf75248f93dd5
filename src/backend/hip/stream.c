/* Copies on HIP streams, and marks in them. A device is always current, so NULL means its stream.
 *
 * A mark is a callback, not an event. Querying an event looks at the stream it was recorded in,
 * which breaks a capture begun there since, and reads freed memory if it has been destroyed. */
#include "backend/hip/stream.h"

#include "backend/hip/device.h"
#include "backend/hip/runtime.h"
#include "base/error.h"

#include <stdatomic.h>
#include <stdlib.h>

static ipccache_status_t checked(const char *call, int code)
{
    return code == HIP_OK ? IPCCACHE_SUCCESS : hip_failed(call, code);
}

static ipccache_status_t refuse_capture(void *stream)
{
    int state = HIP_CAPTURE_NONE;
    int code = hip.hipStreamIsCapturing(stream, &state);
    if (code == HIP_CAPTURE_IMPLICIT || (code == HIP_OK && state != HIP_CAPTURE_NONE))
        return error_set(IPCCACHE_ERR_UNSUPPORTED,
                         "the stream is being captured, and a graph would outlive the mapping; "
                         "hold a ref for as long as the graph");
    return checked("hipStreamIsCapturing", code);
}

static ipccache_status_t enqueue_copy(void *dst, const void *src, size_t size, void *stream)
{
    return checked("hipMemcpyAsync", hip.hipMemcpyAsync(dst, src, size, HIP_COPY_DEFAULT, stream));
}

/* Not hipMemcpy, which breaks every capture and returns early between device buffers. */
static ipccache_status_t copy_now(int device, void *dst, const void *src, size_t size)
{
    struct hip_visit visit = hip_enter_device(device);
    void *stream = NULL;
    ipccache_status_t status = hip_device_stream(&stream);
    if (status == IPCCACHE_SUCCESS)
        status = enqueue_copy(dst, src, size, stream);
    if (status == IPCCACHE_SUCCESS)
        status = checked("hipStreamSynchronize", hip.hipStreamSynchronize(stream));
    hip_leave(&visit);
    return status;
}

ipccache_status_t hip_copy(const struct backend_place *place, void *dst, const void *src,
                           size_t size, void *stream)
{
    if (stream == IPCCACHE_SYNC)
        return copy_now(place ? place->device : IPCCACHE_CURRENT_DEVICE, dst, src, size);

    struct hip_visit visit = hip_enter();
    ipccache_status_t status = refuse_capture(stream);
    if (status == IPCCACHE_SUCCESS)
        status = enqueue_copy(dst, src, size, stream);
    hip_leave(&visit);
    return status;
}

ipccache_status_t hip_stream_wait(const struct backend_place *place, void *stream)
{
    (void)place;
    struct hip_visit visit = hip_enter_device(IPCCACHE_CURRENT_DEVICE);
    ipccache_status_t status = refuse_capture(stream);
    if (status == IPCCACHE_SUCCESS)
        status = checked("hipStreamSynchronize", hip.hipStreamSynchronize(stream));
    hip_leave(&visit);
    return status;
}

/* Work that failed is over too. */
static void on_reached(void *stream, int status, void *mark)
{
    (void)stream;
    (void)status;
    atomic_store_explicit((atomic_bool *)mark, true, memory_order_release);
}

ipccache_status_t hip_stream_mark(const struct backend_place *place, void *stream, void **mark)
{
    (void)place;
    atomic_bool *reached = calloc(1, sizeof(*reached));
    if (!reached)
        return error_no_memory();

    struct hip_visit visit = hip_enter();
    ipccache_status_t status = refuse_capture(stream);
    if (status == IPCCACHE_SUCCESS)
        status = checked("hipStreamAddCallback",
                         hip.hipStreamAddCallback(stream, on_reached, reached, 0));
    hip_leave(&visit);
    if (status == IPCCACHE_SUCCESS)
        *mark = reached;
    else
        free(reached);
    return status;
}

bool hip_mark_reached(void *mark)
{
    if (!atomic_load_explicit((atomic_bool *)mark, memory_order_acquire))
        return false;
    free(mark);
    return true;
}
