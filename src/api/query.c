/* The calls that only ask. */
#include "api/api.h"
#include "backend/host/xpmem.h"
#include "backend/range.h"
#include "base/process.h"
#include "base/settings.h"
#include "export/export.h"
#include "ipc/dir.h"

static ipccache_share_t api_share_of_memory(ipccache_kind_t kind, const void *ptr, size_t size)
{
    if (kind != IPCCACHE_KIND_PLAIN)
        return IPCCACHE_SHARE_MAP;
    xpmem_load();
    return xpmem_can_expose(ptr, size) ? IPCCACHE_SHARE_MAP : IPCCACHE_SHARE_COPY;
}

static ipccache_share_t api_share_of_descriptor(const struct descriptor *descriptor)
{
    if (descriptor->head.kind != IPCCACHE_KIND_PLAIN)
        return IPCCACHE_SHARE_MAP;
    error_mute(true);
    ipccache_status_t status =
        plain_check_mappable(descriptor->handle, descriptor->head.handle_size);
    error_mute(false);
    return status == IPCCACHE_SUCCESS ? IPCCACHE_SHARE_MAP : IPCCACHE_SHARE_COPY;
}

/* Fills in all but `share`. */
static ipccache_status_t api_ask_drivers(const void *ptr, size_t size, ipccache_memory_info_t *info)
{
    struct backend_range memory;
    struct backend_memory first;
    ipccache_status_t status = backend_range_measure(ptr, size, &memory, &first);
    if (status == IPCCACHE_SUCCESS)
        *info = (ipccache_memory_info_t){.backend = memory.backend->id,
                                         .kind = first.kind,
                                         .device = first.device,
                                         .base = memory.base,
                                         .size = memory.size,
                                         .remedy = memory.remedy};
    return status;
}

static void api_set_share(ipccache_memory_info_t *info, const void *ptr, size_t size)
{
    info->share = api_share_of_memory(info->kind, ptr, size);
    if (info->kind == IPCCACHE_KIND_PLAIN)
        info->size = size; /* where its allocation ends is not known */
    if (info->remedy)
        info->share = IPCCACHE_SHARE_NONE;
    else if ((size ? size : info->size) < settings_get(SETTING_MIN_SIZE))
        info->share = IPCCACHE_SHARE_SMALL;
}

/* Unless it is `located`, *info is still to be filled in. */
static ipccache_status_t api_query(ipccache_memory_info_t *theirs, size_t info_size,
                                   const void *ptr, size_t size, ipccache_memory_info_t *info,
                                   bool located)
{
    ipccache_status_t status = api_check_range("ptr", ptr, size);
    if (status == IPCCACHE_SUCCESS && !located)
        status = api_ask_drivers(ptr, size, info);
    if (status != IPCCACHE_SUCCESS)
        return status;
    api_set_share(info, ptr, size);
    return api_give(theirs, info_size, info, sizeof(*info));
}

/* As for a repeated export, the frame round the call would cost more than the answer. */
ipccache_status_t ipccache_query(ipccache_memory_info_t *info, size_t info_size, const void *ptr,
                                 size_t size)
{
    ipccache_memory_info_t found;
    bool located = export_locate(ptr, size, &found);
    if (located && found.kind != IPCCACHE_KIND_PLAIN && info && info_size == sizeof(found)) {
        api_set_share(&found, ptr, size);
        *info = found;
        return IPCCACHE_SUCCESS;
    }
    API_CALL(api_query(info, info_size, ptr, size, &found, located));
}

static ipccache_status_t api_desc_info(ipccache_desc_info_t *theirs, size_t info_size,
                                       const ipccache_desc_t *desc)
{
    if (!desc)
        return api_null("desc");
    struct descriptor descriptor;
    ipccache_status_t status = descriptor_decode(desc, &descriptor);
    if (status != IPCCACHE_SUCCESS)
        return status;
    ipccache_desc_info_t info = {.backend = (ipccache_backend_t)descriptor.head.backend,
                                 .kind = (ipccache_kind_t)descriptor.head.kind,
                                 .share = api_share_of_descriptor(&descriptor),
                                 .device = runtime_find_device(&descriptor),
                                 .offset = descriptor.head.offset,
                                 .size = descriptor.head.size,
                                 .allocation_size = descriptor.allocation_size,
                                 .owner = descriptor.owner,
                                 .own = descriptor.owner == process_id()};
    uint32_t mark = descriptor.dir_mark;
    info.local = info.own || (mark != 0 && (mark == dir_mark() || mark == dir_peek_mark() ||
                                            dir_has(descriptor.owner, DIR_SOCKET)));
    memcpy(info.device_uuid, descriptor.uuid, sizeof(info.device_uuid));
    return api_give(theirs, info_size, &info, sizeof(info));
}

ipccache_status_t ipccache_desc_info(ipccache_desc_info_t *info, size_t info_size,
                                     const ipccache_desc_t *desc)
{
    API_CALL(api_desc_info(info, info_size, desc));
}

static ipccache_status_t api_stats(ipccache_stats_t *theirs, size_t size)
{
    ipccache_stats_t stats;
    runtime_stats(&stats);
    return api_give(theirs, size, &stats, sizeof(stats));
}

ipccache_status_t ipccache_stats(ipccache_stats_t *stats, size_t size)
{
    API_CALL(api_stats(stats, size));
}
