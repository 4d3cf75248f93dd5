/* The calls about fences. */
#include "api/api.h"
#include "fence/fence.h"

ipccache_status_t ipccache_fence_create(ipccache_fence_t **fence, ipccache_desc_t *desc)
{
    API_CALL(fence && desc ? runtime_fence_create(fence, desc)
                           : api_null(fence ? "desc" : "fence"));
}

static ipccache_status_t api_fence_open(ipccache_fence_t **fence, const ipccache_desc_t *desc,
                                        bool may_wait)
{
    return fence && desc ? runtime_fence_open(fence, desc, may_wait)
                         : api_null(fence ? "desc" : "fence");
}

ipccache_status_t ipccache_fence_open(ipccache_fence_t **fence, const ipccache_desc_t *desc)
{
    API_CALL(api_fence_open(fence, desc, true));
}

ipccache_status_t ipccache_fence_try_open(ipccache_fence_t **fence, const ipccache_desc_t *desc)
{
    API_CALL(api_fence_open(fence, desc, false));
}

ipccache_status_t ipccache_fence_close(ipccache_fence_t *fence)
{
    API_CALL(runtime_fence_close(fence));
}

static ipccache_status_t api_fence_too_high(uint64_t value)
{
    return error_set(IPCCACHE_ERR_INVALID, "%llu is above IPCCACHE_FENCE_MAX",
                     (unsigned long long)value);
}

static ipccache_status_t api_fence_in_stream(const ipccache_fence_t *fence, bool signal,
                                             uint64_t value, int device, void *stream)
{
    const struct fence_handle *handle = fence_find(fence);
    if (!handle)
        return fence_explain(fence);
    ipccache_status_t status =
        value <= IPCCACHE_FENCE_MAX ? runtime_check_device(device) : api_fence_too_high(value);
    if (status != IPCCACHE_SUCCESS)
        return status;
    if (signal)
        return fence_signal(handle, value, device, stream);
    return stream == IPCCACHE_SYNC ? fence_wait(fence, value, -1)
                                   : fence_wait_async(handle, value, device, stream);
}

ipccache_status_t ipccache_fence_signal(ipccache_fence_t *fence, uint64_t value, int device,
                                        void *stream)
{
    API_CALL(api_fence_in_stream(fence, true, value, device, stream));
}

ipccache_status_t ipccache_fence_wait_async(ipccache_fence_t *fence, uint64_t value, int device,
                                            void *stream)
{
    API_CALL(api_fence_in_stream(fence, false, value, device, stream));
}

ipccache_status_t ipccache_fence_wait(ipccache_fence_t *fence, uint64_t value, int timeout_ms)
{
    API_CALL(value <= IPCCACHE_FENCE_MAX ? fence_wait(fence, value, timeout_ms)
                                         : api_fence_too_high(value));
}

static __attribute__((noinline, cold)) ipccache_status_t refuse_query(const ipccache_fence_t *fence)
{
    API_CALL_AS("ipccache_fence_query", fence_explain(fence));
}

ipccache_status_t ipccache_fence_query(const ipccache_fence_t *fence, uint64_t *value, int *broken)
{
    const struct fence_handle *handle = fence_find(fence);
    if (UNLIKELY(!handle))
        return refuse_query(fence);
    uint64_t state = fence_page_read(handle->page);
    if (value)
        *value = fence_value(state);
    if (broken)
        *broken = fence_is_broken(state);
    return IPCCACHE_SUCCESS;
}
