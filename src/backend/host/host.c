/* The back end that needs no GPU. Its kinds of memory are in memfd.c, plain.c and xpmem.c. */
#include "backend/host/host.h"

static ipccache_status_t host_probe(void)
{
    return IPCCACHE_SUCCESS;
}

static int host_device_count(void)
{
    return 0;
}

static ipccache_status_t host_device_uuid(int device, unsigned char uuid[BACKEND_UUID_SIZE])
{
    (void)device;
    memset(uuid, 0, BACKEND_UUID_SIZE);
    return IPCCACHE_SUCCESS;
}

/* Every device sees the same host mapping. */
static ipccache_status_t host_get_context(int device, struct backend_context *ctx)
{
    (void)device;
    *ctx = (struct backend_context){.device = -1};
    return IPCCACHE_SUCCESS;
}

const struct backend backend_host = {
    .id = IPCCACHE_BACKEND_HOST,
    .name = "host",
    .kinds = {[IPCCACHE_KIND_HOST] = &host_memfd_kind, [IPCCACHE_KIND_PLAIN] = &host_cma_kind},
    .native_kind = &host_memfd_kind,
    .probe = host_probe,
    .device_count = host_device_count,
    .device_uuid = host_device_uuid,
    .get_context = host_get_context,
    .query = host_query,
    .identify = host_identify,
    .inspect = host_inspect,
};
