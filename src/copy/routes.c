/* Moving the bytes, by the route that suits their size and kinds of memory. */
#include "copy/routes.h"

#include "backend/host/host.h"
#include "base/error.h"
#include "base/process.h"
#include "base/settings.h"
#include "runtime/runtime.h"

#include <stdlib.h>

enum {
    STAGE_SIZE = 1 << 20 /* large enough to hide each call's cost, and to stay in the CPU's cache */
};

static ipccache_status_t count(enum copy_route route, ipccache_status_t status)
{
    if (status == IPCCACHE_SUCCESS)
        atomic_fetch_add_explicit(&runtime_copies[route], 1, memory_order_relaxed);
    return status;
}

ipccache_status_t route_device_of(const void *ptr, int *device)
{
    *device = -1;
    const struct backend *gpu = backend_gpu();
    if (!gpu || !gate_enter())
        return IPCCACHE_SUCCESS;
    struct backend_memory memory;
    ipccache_status_t status = gpu->query(ptr, &memory);
    gate_leave();
    if (status == IPCCACHE_SUCCESS && memory.id)
        *device = memory.device;
    return status;
}

/* Once exit has begun nobody can say what a pointer is, and the CPU must not touch a device's. */
static ipccache_status_t check_not_exiting(void)
{
    return process_exiting && backend_chosen() ? gate_closed_error() : IPCCACHE_SUCCESS;
}

ipccache_status_t route_wait(const struct backend_context *ctx, void *stream)
{
    const struct backend *gpu = backend_chosen();
    if (stream == IPCCACHE_SYNC || !gpu || !gpu->streams)
        return check_not_exiting();
    if (!gate_enter())
        return gate_closed_error();
    ipccache_status_t status = gpu->streams->wait(ctx, stream);
    gate_leave();
    return status;
}

static ipccache_status_t by_vendor(const struct backend_context *ctx, void *dst, const void *src,
                                   size_t size, void *stream)
{
    const struct backend *gpu = backend_chosen();
    if (!gpu->streams)
        return error_set(IPCCACHE_ERR_UNSUPPORTED, "the %s back end cannot copy", gpu->name);
    if (!gate_enter())
        return gate_closed_error();
    ipccache_status_t status = gpu->streams->copy(ctx, dst, src, size, stream);
    gate_leave();
    return status;
}

static bool by_short_copy(void *dst, const void *src, size_t size)
{
    const struct backend *gpu = backend_chosen();
    if (!gpu->short_copies || size > settings_get(SETTING_SHORT_COPY) || !gate_enter())
        return false;
    bool copied = gpu->short_copies->copy(dst, src, size);
    gate_leave();
    /* The copy has been made, whether or not a thread can be had to sweep up after it. */
    if (copied && runtime_start() == IPCCACHE_SUCCESS)
        service_sweep_short_copies();
    return copied;
}

/* With no context and no context, nothing could later be made to wait for the default stream. */
static bool is_out_of_reach(const struct backend_context *ctx, const void *stream)
{
    const struct backend *gpu = backend_chosen();
    if (ctx || stream || !gpu->current || !gate_enter())
        return false;
    bool none = gpu->current() == 0;
    gate_leave();
    return none;
}

ipccache_status_t route_direct(const struct backend_context *ctx, void *dst, const void *src,
                               size_t size, void *stream, bool *queued)
{
    *queued = false;
    int device = -1;
    ipccache_status_t status = ctx ? IPCCACHE_SUCCESS : route_device_of(dst, &device);
    if (status == IPCCACHE_SUCCESS && !ctx && device < 0)
        status = route_device_of(src, &device);
    if (status != IPCCACHE_SUCCESS)
        return status;
    if (!ctx && device < 0) {
        /* The stream's earlier work may be on either range, if that is pinned. */
        status = route_wait(NULL, stream);
        if (status == IPCCACHE_SUCCESS)
            memmove(dst, src, size);
        return count(COPY_MEMCPY, status);
    }
    if (stream == IPCCACHE_SYNC && by_short_copy(dst, src, size))
        return count(COPY_GDR, IPCCACHE_SUCCESS);
    if (is_out_of_reach(ctx, stream))
        stream = IPCCACHE_SYNC;
    status = by_vendor(ctx, dst, src, size, stream);
    *queued = status == IPCCACHE_SUCCESS && stream != IPCCACHE_SYNC;
    return count(COPY_VENDOR, status);
}

/* The kernel cannot reach device memory, so the bytes stop over in a buffer. */
static ipccache_status_t by_stages(const struct backend_mapping *mapping,
                                   const struct copy_request *request)
{
    void *stage = malloc(request->size < STAGE_SIZE ? request->size : STAGE_SIZE);
    if (!stage)
        return error_no_memory();
    ipccache_status_t status = IPCCACHE_SUCCESS;
    for (size_t done = 0; done < request->size && status == IPCCACHE_SUCCESS; done += STAGE_SIZE) {
        size_t size = request->size - done < STAGE_SIZE ? request->size - done : STAGE_SIZE;
        char *device = (char *)request->local + done;
        if (request->write)
            status = by_vendor(NULL, stage, device, size, IPCCACHE_SYNC);
        if (status == IPCCACHE_SUCCESS)
            status = plain_transfer(mapping, request->offset + done, stage, size, request->write);
        if (status == IPCCACHE_SUCCESS && !request->write)
            status = by_vendor(NULL, device, stage, size, IPCCACHE_SYNC);
    }
    free(stage);
    return status;
}

ipccache_status_t route_plain(const struct backend_mapping *mapping,
                              const struct copy_request *request)
{
    int device;
    ipccache_status_t status = route_device_of(request->local, &device);
    if (status == IPCCACHE_SUCCESS)
        status = route_wait(NULL, request->stream);
    if (status != IPCCACHE_SUCCESS)
        return status;
    return count(COPY_CMA, device >= 0 ? by_stages(mapping, request)
                                       : plain_transfer(mapping, request->offset, request->local,
                                                        request->size, request->write));
}
