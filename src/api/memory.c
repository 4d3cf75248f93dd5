/* The calls that allocate host memory and give memory back. */
#include "api/api.h"

static ipccache_status_t api_revoke(const void *ptr, size_t size, int timeout_ms)
{
    ipccache_status_t status = api_check_range("ptr", ptr, size);
    return status == IPCCACHE_SUCCESS ? runtime_revoke(ptr, size, timeout_ms) : status;
}

ipccache_status_t ipccache_revoke(const void *ptr, size_t size, int timeout_ms)
{
    /* A runtime's free hook also sees our own unmaps, which are of nothing that we export. */
    if (gate_is_inside())
        return IPCCACHE_SUCCESS;
    API_CALL(api_revoke(ptr, size, timeout_ms));
}

ipccache_status_t ipccache_reclaim(int timeout_ms)
{
    /* A runtime's hook also sees our own allocations fail, when we may hold what it would wait for.
     */
    API_CALL(gate_is_inside()
                 ? error_set(IPCCACHE_ERR_BUSY,
                             "it was called from inside one of the library's own driver calls")
                 : runtime_reclaim(timeout_ms));
}

ipccache_status_t ipccache_trim(void)
{
    API_CALL((runtime_trim(), IPCCACHE_SUCCESS));
}

ipccache_status_t ipccache_trim_owner(uint64_t owner, int timeout_ms)
{
    API_CALL(
        owner ? runtime_trim_owner(owner, timeout_ms)
              : error_set(IPCCACHE_ERR_INVALID,
                          "owner is 0, which names no process; ipccache_trim is for all owners"));
}

ipccache_status_t ipccache_progress(void)
{
    API_CALL((runtime_close_due(), IPCCACHE_SUCCESS));
}

static ipccache_status_t api_host_alloc(void **ptr, size_t size)
{
    if (!ptr)
        return api_null("ptr");
    if (size == 0)
        return error_set(IPCCACHE_ERR_INVALID, "size is 0; an allocation has at least one byte");
    return runtime_host_alloc(ptr, size);
}

ipccache_status_t ipccache_host_alloc(void **ptr, size_t size)
{
    API_CALL(api_host_alloc(ptr, size));
}

/* NULL is nothing to free, as for free() and the vendors. */
ipccache_status_t ipccache_host_free(void *ptr)
{
    API_CALL(ptr ? runtime_host_free(ptr) : IPCCACHE_SUCCESS);
}
