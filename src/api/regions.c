/* The calls about regions. */
#include "api/api.h"
#include "backend/host/xpmem.h"
#include "export/region.h"

static ipccache_status_t api_register(ipccache_region_t **region, const void *ptr, size_t size)
{
    xpmem_load();
    ipccache_status_t status = region ? api_begin_export(ptr, size) : api_null("region");
    return status == IPCCACHE_SUCCESS ? GATED(region_register(region, ptr, size)) : status;
}

ipccache_status_t ipccache_register(ipccache_region_t **region, const void *ptr, size_t size)
{
    API_CALL(api_register(region, ptr, size));
}

ipccache_status_t ipccache_deregister(ipccache_region_t *region)
{
    API_CALL(region_deregister(region));
}

static ipccache_status_t api_explain_region(const ipccache_desc_t *desc,
                                            const ipccache_region_t *region, const void *ptr,
                                            size_t size)
{
    ipccache_status_t status = desc ? api_check_bytes(ptr, size) : api_null("desc");
    return status == IPCCACHE_SUCCESS ? region_explain(region, ptr, size) : status;
}

static __attribute__((noinline, cold)) ipccache_status_t
refuse_export(const ipccache_desc_t *desc, const ipccache_region_t *region, const void *ptr,
              size_t size)
{
    API_CALL_AS("ipc_handle_export_region", api_explain_region(desc, region, ptr, size));
}

ipccache_status_t ipc_handle_export_region(ipccache_desc_t *desc, const ipccache_region_t *region,
                                           const void *ptr, size_t size)
{
    if (LIKELY(desc && region_export(desc, region, ptr, size)))
        return IPCCACHE_SUCCESS;
    return refuse_export(desc, region, ptr, size);
}
