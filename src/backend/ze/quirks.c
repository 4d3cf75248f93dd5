/* Learns a driver's quirks: two gets of a scratch allocation, and its free. */
#include "backend/ze/quirks.h"

#include "backend/ze/api.h"

#include <string.h>
#include <unistd.h>

enum {
    SCRATCH_BYTES = 4 << 20 /* too large for the driver's pools */
};

static const char unknown_format[] =
    "this Level Zero driver's handles have a format that this release cannot tell, so it cannot "
    "share them safely; use Intel's driver 22.43, or 23.22 to 26.31";
static const char never_closes[] =
    "this Level Zero driver never closes a shared allocation's file descriptor, so freed memory "
    "would not come back; use Intel's driver 23.22 or later";

static ze_result_t scratch_get_handle(ze_context_handle_t context, void *scratch,
                                      ze_ipc_mem_handle_t *handle)
{
    memset(handle, ZE_HANDLE_POISON, sizeof(*handle));
    return ze_api.zeMemGetIpcHandle(context, scratch, handle);
}

ipccache_status_t ze_quirks_learn(ze_context_handle_t context, ze_device_handle_t device,
                                  struct ze_quirks *quirks)
{
    ze_device_mem_alloc_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC};
    void *scratch;
    ipccache_status_t status =
        ZE_CALL(zeMemAllocDevice, context, &desc, SCRATCH_BYTES, 0, device, &scratch);
    if (status != IPCCACHE_SUCCESS)
        return status;

    *quirks = (struct ze_quirks){.remedy = unknown_format};
    ze_ipc_mem_handle_t first;
    ze_ipc_mem_handle_t second;
    struct stat buffer = {0};
    ze_result_t result = scratch_get_handle(context, scratch, &first);
    if (result == ZE_RESULT_SUCCESS && fd_examine(ze_handle_fd(&first), &buffer))
        quirks->format = ze_handle_format(&first);
    if (quirks->format != ZE_FORMAT_UNKNOWN) {
        result = scratch_get_handle(context, scratch, &second);
        quirks->fd_per_get =
            result == ZE_RESULT_SUCCESS && ze_handle_fd(&second) != ze_handle_fd(&first);
        if (quirks->fd_per_get)
            close(ze_handle_fd(&second));
    }
    ze_memory_allocation_properties_t properties = {
        .stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES};
    status = ZE_CALL(zeMemGetAllocProperties, context, scratch, &properties, NULL);
    ze_result_t freed = ze_api.zeMemFree(context, scratch);
    if (quirks->format != ZE_FORMAT_UNKNOWN) {
        bool left_open = ze_fd_is(ze_handle_fd(&first), &buffer);
        if (left_open && freed == ZE_RESULT_SUCCESS)
            close(ze_handle_fd(&first));
        quirks->remedy = left_open && !quirks->fd_per_get ? never_closes : NULL;
    }
    /* A driver with no IPC can still copy. */
    if (result != ZE_RESULT_SUCCESS && result != ZE_RESULT_ERROR_UNSUPPORTED_FEATURE)
        return ze_check(result, "zeMemGetIpcHandle");
    if (status == IPCCACHE_SUCCESS)
        status = ze_check(freed, "zeMemFree");
    return status == IPCCACHE_SUCCESS
               ? ze_reuse_learn(context, scratch, properties.id, &quirks->reuse)
               : status;
}
