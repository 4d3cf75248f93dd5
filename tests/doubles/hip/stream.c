/* The HIP double's streams, copies and graph capture. A device is one domain. */
#include "internal.h"

#include <string.h>

static struct device {
    struct sim_stream *null_stream;
} devices[SIM_MAX_DEVICES];

void *domain_of(int device)
{
    return &devices[device];
}

static struct sim_stream *null_stream(int device)
{
    if (!devices[device].null_stream)
        devices[device].null_stream =
            sim_stream_create(device, domain_of(device), SIM_STREAM_DEFAULT);
    return devices[device].null_stream;
}

struct sim_stream *stream_of(void *handle)
{
    if (!handle)
        return null_stream(current_device());
    return sim_stream_valid(handle) ? handle : NULL;
}

void wait_null_stream(int device)
{
    sim_mark_wait(sim_stream_mark(null_stream(device)));
}

void streams_reset(int device)
{
    sim_drain(domain_of(device), SIM_DRAIN_QUIETLY);
    sim_destroy_streams(domain_of(device));
    devices[device].null_stream = NULL;
}

/* Waiting is also when pools give back what was freed into them. */
static int after_wait(int device)
{
    pools_trim(device);
    return sim_take_fault(domain_of(device)) ? HIP_LAUNCH_FAILURE : HIP_OK;
}

static int submit(void *handle, const struct sim_work *work)
{
    struct sim_stream *stream = stream_of(handle);
    if (!stream)
        return HIP_CONTEXT_DESTROYED;
    if (sim_capture_state(stream) == SIM_CAPTURE_BROKEN)
        return HIP_CAPTURE_INVALIDATED;
    return sim_submit(stream, work) == SIM_OK ? HIP_OK : HIP_INVALID_VALUE;
}

int hipStreamCreateWithFlags(void **handle, unsigned flags)
{
    HIP_CALL();
    *handle = sim_stream_create(current_device(), domain_of(current_device()),
                                flags & HIP_STREAM_NON_BLOCKING ? SIM_STREAM_INDEPENDENT
                                                                : SIM_STREAM_BLOCKING);
    return answer(*handle ? HIP_OK : HIP_OUT_OF_MEMORY);
}

int hipStreamDestroy(void *handle)
{
    HIP_CALL();
    if (!handle || !stream_of(handle))
        return answer(HIP_CONTEXT_DESTROYED);
    sim_stream_destroy(handle);
    return answer(HIP_OK);
}

int hipStreamQuery(void *handle)
{
    HIP_CALL();
    if (!stream_of(handle))
        return answer(HIP_CONTEXT_DESTROYED);
    return answer(sim_mark_reached(sim_stream_mark(stream_of(handle))) ? HIP_OK : HIP_NOT_READY);
}

int hipStreamSynchronize(void *handle)
{
    HIP_CALL();
    struct sim_stream *stream = stream_of(handle);
    if (!stream)
        return answer(HIP_CONTEXT_DESTROYED);
    if (handle && (sim_capture_break(stream) || sim_capture_unsafe_call()))
        return answer(HIP_CAPTURE_UNSUPPORTED);
    int device = sim_stream_device(stream);
    sim_mark_wait(sim_stream_mark(stream));
    return answer(after_wait(device));
}

/* Whatever the device, and whatever the thread's capture mode. */
static bool break_every_capture(void)
{
    bool broken = false;
    for (int device = 0; device < sim_device_count(); device++)
        broken |= sim_capture_break_domain(domain_of(device));
    return broken;
}

int hipDeviceSynchronize(void)
{
    HIP_CALL();
    if (break_every_capture())
        return answer(HIP_CAPTURE_UNSUPPORTED);
    sim_drain(domain_of(current_device()), SIM_DRAIN_QUIETLY);
    return answer(after_wait(current_device()));
}

static bool is_pageable(const void *ptr)
{
    return !sim_is_device_address(ptr);
}

static bool is_on_device(const void *ptr)
{
    const struct sim_region *region = sim_find(ptr);
    return region && region->device != SIM_HOST;
}

static int copy(void *dst, const void *src, size_t size, void *handle, bool wait)
{
    if (size == 0)
        return HIP_OK;
    struct sim_work work = {.kind = SIM_WORK_COPY, .dst = dst, .src = src, .size = size};
    /* A word may be the flag that another stream polls, and a card stores it in one piece. */
    uint32_t word = 0;
    if (size == sizeof(word) && (uintptr_t)dst % sizeof(word) == 0 && is_pageable(src) &&
        is_on_device(dst)) {
        memcpy(&word, src, sizeof(word));
        work = (struct sim_work){.kind = SIM_WORK_STORE, .dst = dst, .size = size, .value = word};
    }
    int code = submit(handle, &work);
    struct sim_stream *stream = stream_of(handle);
    if (code == HIP_OK && wait && stream && sim_capture_state(stream) == SIM_CAPTURE_NONE)
        sim_mark_wait(sim_stream_mark(stream));
    return code;
}

/* Between two device buffers even this one returns at once. */
int hipMemcpy(void *dst, const void *src, size_t size, int kind)
{
    HIP_CALL();
    (void)kind;
    if (break_every_capture())
        return answer(HIP_CAPTURE_IMPLICIT);
    return answer(copy(dst, src, size, NULL, !is_on_device(dst) || !is_on_device(src)));
}

int hipMemcpyAsync(void *dst, const void *src, size_t size, int kind, void *handle)
{
    HIP_CALL();
    (void)kind;
    return answer(copy(dst, src, size, handle, is_pageable(dst) || is_pageable(src)));
}

/* A kernel, so the stream's device needs access. */
int hipMemsetAsync(void *dst, int value, size_t size, void *handle)
{
    HIP_CALL();
    const struct sim_work work = {.kind = SIM_WORK_FILL,
                                  .dst = dst,
                                  .size = size,
                                  .value = (unsigned char)value,
                                  .width = 1,
                                  .kernel = true};
    return answer(submit(handle, &work));
}

int hipStreamWaitValue32(void *handle, void *ptr, uint32_t value, unsigned flags, uint32_t mask)
{
    HIP_CALL();
    if (flags != HIP_WAIT_AT_LEAST || mask != UINT32_MAX)
        return answer(HIP_NOT_SUPPORTED);
    return answer(submit(
        handle, &(struct sim_work){.kind = SIM_WORK_AWAIT, .src = ptr, .size = 4, .value = value}));
}

int hipStreamWriteValue32(void *handle, void *ptr, uint32_t value, unsigned flags)
{
    HIP_CALL();
    (void)flags;
    return answer(submit(
        handle, &(struct sim_work){.kind = SIM_WORK_STORE, .dst = ptr, .size = 4, .value = value}));
}

static int submit_counter(void *handle, enum sim_work_kind kind, void *ptr, uint64_t value)
{
    struct sim_stream *stream = stream_of(handle);
    if (!stream)
        return HIP_CONTEXT_DESTROYED;
    return sim_submit_counter(stream, kind, ptr, value) == SIM_OK ? HIP_OK : HIP_INVALID_VALUE;
}

int hipStreamWaitValue64(void *handle, void *ptr, uint64_t value, unsigned flags, uint64_t mask)
{
    HIP_CALL();
    if (flags != HIP_WAIT_AT_LEAST || mask != UINT64_MAX)
        return answer(HIP_NOT_SUPPORTED);
    return answer(submit_counter(handle, SIM_WORK_AWAIT, ptr, value));
}

int hipStreamWriteValue64(void *handle, void *ptr, uint64_t value, unsigned flags)
{
    HIP_CALL();
    (void)flags;
    return answer(submit_counter(handle, SIM_WORK_STORE, ptr, value));
}

static void run_callback(const struct sim_work *work)
{
    ((hip_stream_callback)(void (*)(void))work->function)((void *)(uintptr_t)work->value, HIP_OK,
                                                          work->argument);
}

int hipStreamAddCallback(void *handle, hip_stream_callback callback, void *argument, unsigned flags)
{
    HIP_CALL();
    if (!callback || flags)
        return answer(HIP_INVALID_VALUE);
    const struct sim_work work = {
        .kind = SIM_WORK_CALL,
        .value = (uintptr_t)handle,
        .call = run_callback,
        .function = (void (*)(void *))(void (*)(void))callback,
        .argument = argument,
    };
    return answer(submit(handle, &work));
}

/* The double makes no events, so no handle is one. */
int hipEventQuery(void *event)
{
    HIP_CALL();
    (void)event;
    return answer(HIP_INVALID_HANDLE);
}

int hipStreamIsCapturing(void *handle, int *state)
{
    HIP_CALL();
    if (!stream_of(handle))
        return answer(HIP_CONTEXT_DESTROYED);
    *state = (int)sim_capture_state(stream_of(handle));
    return answer(HIP_OK);
}

int hipStreamBeginCapture(void *handle, int mode)
{
    HIP_CALL();
    if (!handle || !stream_of(handle))
        return answer(HIP_CAPTURE_UNSUPPORTED);
    return answer(sim_capture_begin(handle, (enum sim_capture_mode)mode) ? HIP_OK
                                                                         : HIP_INVALID_VALUE);
}

int hipStreamEndCapture(void *handle, void **graph)
{
    HIP_CALL();
    if (!handle || !stream_of(handle))
        return answer(HIP_CONTEXT_DESTROYED);
    *graph = sim_capture_end(handle);
    return answer(*graph ? HIP_OK : HIP_CAPTURE_INVALIDATED);
}

int hipGraphDestroy(void *graph)
{
    HIP_CALL();
    if (!graph)
        return answer(HIP_INVALID_VALUE);
    sim_graph_destroy(graph);
    return answer(HIP_OK);
}

int hipThreadExchangeStreamCaptureMode(int *mode)
{
    HIP_CALL();
    *mode = (int)sim_capture_exchange_mode((enum sim_capture_mode) * mode);
    return answer(HIP_OK);
}
