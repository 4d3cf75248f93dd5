/* The Level Zero back end. */
#include "backend/ze/imports.h"
#include "backend/ze/operations.h"

static void after_fork(void)
{
    ze_contexts_after_fork();
    ze_owner_after_fork();
    ze_imports_after_fork();
}

const struct backend backend_ze = {
    .id = IPCCACHE_BACKEND_ZE,
    .name = "ze",
    .probe = ze_probe,
    .after_fork = after_fork,
    .device_count = ze_device_count,
    .device_uuid = ze_device_uuid,
    .current = ze_current,
    .place = ze_place,
    .add_context = ze_add_context,
    .remove_context = ze_remove_context,
    .query = ze_query,
    .identify = ze_identify,
    .share = ze_share,
    .unshare = ze_unshare,
    .share_part = ze_share_part,
    .handle_mask = ze_handle_mask,
    .inspect = ze_inspect,
    .open = ze_open,
    .close = ze_close,
    .peer_devices = ze_peer_devices,
    .peer_mapping = ze_peer_mapping,
    .copy = ze_copy,
    .stream_wait = ze_stream_wait,
    .stream_mark = ze_stream_mark,
    .mark_reached = ze_mark_reached,
};
