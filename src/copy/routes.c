/* Moving the bytes, by the route that suits their size and kinds of memory. */
#include "copy/routes.h"

#include "base/error.h"
#include "base/settings.h"
#include "runtime/runtime.h"

#include <stdlib.h>

enum {
    STAGE_SIZE = 1 << 20 /* large enough to hide each call's cost, and to stay in the CPU's cache */
};

static ipccache_status_t route_count(enum copy_route route, ipccache_status_t status)
{
    if (status == IPCCACHE_SUCCESS)
        atomic_fetch_add_explicit(&runtime_copies[route], 1, memory_order_relaxed);
    return status;
}

/* Asks the set about ptr. vendor->gpu becomes its vendor if it is device memory. */
static ipccache_status_t route_ask(struct route_vendor *vendor, unsigned set, const void *ptr)
{
    const struct backend *found = vendor->gpu;
    struct backend_memory memory;
    ipccache_status_t status = backend_query(set, ptr, &found, &memory);
    /* Of two runtimes, one built on the other, only the lower knows the memory of both. */
    if (vendor->gpu && vendor->gpu->upper == found)
        return status;
    if (vendor->gpu && found != vendor->gpu && found->upper != vendor->gpu)
        return error_set(IPCCACHE_ERR_UNSUPPORTED,
                         "no driver copies between %s and %s memory; copy through a host buffer",
                         vendor->gpu->name, found->name);
    vendor->gpu = found;
    return status;
}

/* The set whose memory that vendor's copy tells from the host's by itself. */
static unsigned route_served_by(const struct backend *gpu)
{
    return !gpu ? 0 : backend_bit(gpu) | (gpu->upper ? backend_bit(gpu->upper) : 0);
}

/* Asks about an end only if the answer can change the vendor. */
static ipccache_status_t route_ask_both(struct route_vendor *vendor, unsigned set, const void *dst,
                                        const void *src)
{
    ipccache_status_t status = IPCCACHE_SUCCESS;
    for (int end = 0; end < 2 && status == IPCCACHE_SUCCESS; end++) {
        const void *ptr = end == 0 ? dst : src;
        if (ptr != vendor->mapped && (set & ~route_served_by(vendor->gpu)))
            status = route_ask(vendor, set, ptr);
    }
    return status;
}

/* Looks for runtimes that have started meanwhile only if the CPU is about to touch both ends. */
static ipccache_status_t route_find_vendor(struct route_vendor *vendor, const void *dst,
                                           const void *src)
{
    unsigned known = backend_started();
    ipccache_status_t status = route_ask_both(vendor, known, dst, src);
    if (status != IPCCACHE_SUCCESS || vendor->gpu)
        return status;
    return route_ask_both(vendor, backend_start_all() & ~known, dst, src);
}

ipccache_status_t route_device_of(const void *ptr, const struct backend **gpu, int *device)
{
    struct backend_memory memory;
    *gpu = NULL;
    ipccache_status_t status = backend_query(backend_start_all(), ptr, gpu, &memory);
    *device = *gpu ? memory.device : -1;
    return status;
}

ipccache_status_t route_wait(const struct route_vendor *vendor, void *stream)
{
    const struct backend *gpu = vendor->gpu ? vendor->gpu : backend_chosen();
    if (stream == IPCCACHE_SYNC || !gpu || !gpu->streams)
        return IPCCACHE_SUCCESS;
    return GATED(gpu->streams->wait(vendor->ctx, stream));
}

static ipccache_status_t route_by_vendor(const struct route_vendor *vendor, void *dst,
                                         const void *src, size_t size, void *stream)
{
    const struct backend *gpu = vendor->gpu;
    if (!gpu->streams)
        return error_set(IPCCACHE_ERR_UNSUPPORTED, "the %s back end cannot copy", gpu->name);
    return GATED(gpu->streams->copy(vendor->ctx, dst, src, size, stream));
}

static bool route_by_short_copy(const struct backend *gpu, void *dst, const void *src, size_t size)
{
    if (!gpu->short_copies || size > settings_get(SETTING_SHORT_COPY) ||
        !GATED_OR(gpu->short_copies->copy(dst, src, size), false))
        return false;
    /* The copy has been made, even if the service thread cannot be started. */
    if (runtime_start() == IPCCACHE_SUCCESS)
        service_sweep_short_copies(gpu);
    return true;
}

/* With no mapping's context and none current, nothing could later wait for the default stream. */
static bool route_lacks_default_stream(const struct route_vendor *vendor)
{
    return !vendor->ctx && vendor->gpu->current && GATED_OR(vendor->gpu->current() == 0, false);
}

ipccache_status_t route_direct(struct route_vendor *vendor, void *dst, const void *src, size_t size,
                               void *stream, bool *queued)
{
    *queued = false;
    ipccache_status_t status = route_find_vendor(vendor, dst, src);
    if (status != IPCCACHE_SUCCESS)
        return status;
    if (!vendor->gpu) {
        /* The stream's earlier work may be on either range, if that is pinned. */
        status = route_wait(vendor, stream);
        if (status == IPCCACHE_SUCCESS)
            memmove(dst, src, size);
        return route_count(COPY_MEMCPY, status);
    }
    if (stream == IPCCACHE_SYNC && route_by_short_copy(vendor->gpu, dst, src, size))
        return route_count(COPY_GDR, IPCCACHE_SUCCESS);
    if (!stream && route_lacks_default_stream(vendor))
        stream = IPCCACHE_SYNC;
    status = route_by_vendor(vendor, dst, src, size, stream);
    *queued = status == IPCCACHE_SUCCESS && stream != IPCCACHE_SYNC;
    return route_count(COPY_VENDOR, status);
}

/* The kernel cannot reach device memory, so the bytes go through a host buffer. */
static ipccache_status_t route_by_stages(const struct route_vendor *vendor,
                                         const struct plain_source *source,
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
            status = route_by_vendor(vendor, stage, device, size, IPCCACHE_SYNC);
        if (status == IPCCACHE_SUCCESS)
            status = plain_transfer(source, request->offset + done, stage, size, request->write);
        if (status == IPCCACHE_SUCCESS && !request->write)
            status = route_by_vendor(vendor, device, stage, size, IPCCACHE_SYNC);
    }
    free(stage);
    return status;
}

ipccache_status_t route_plain(const struct plain_source *source, const struct copy_request *request)
{
    struct route_vendor vendor = {0};
    int device;
    ipccache_status_t status = route_device_of(request->local, &vendor.gpu, &device);
    if (status == IPCCACHE_SUCCESS)
        status = route_wait(&vendor, request->stream);
    if (status != IPCCACHE_SUCCESS)
        return status;
    return route_count(COPY_CMA, vendor.gpu
                                     ? route_by_stages(&vendor, source, request)
                                     : plain_transfer(source, request->offset, request->local,
                                                      request->size, request->write));
}
