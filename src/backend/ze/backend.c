/* The Level Zero back end. */
#include "backend/ze/imports.h"
#include "backend/ze/operations.h"

extern const struct backend backend_ze;

static const struct backend_kind ze_kind = {
    .name = "ze",
    .backend = &backend_ze,
    .id = IPCCACHE_KIND_DEVICE,
    .maps = true,
    .on_device = true,
    .stays_idle = true,
    .monitor = MONITOR_POLL,
    .closing = CLOSE_DEVICE_THREAD,
    .share = ze_share,
    .unshare = ze_unshare,
    .share_part = ze_share_part,
    .watch = ze_watch,
    .open = ze_open,
    .close = ze_close,
    .set_peer = ze_set_peer,
};

static const struct backend_streams ze_streams = {
    .copy = ze_copy,
    .wait = ze_stream_wait,
    .event_record = ze_event_record,
    .event_done = ze_event_done,
};

static const struct backend_added_contexts ze_added_contexts = {
    .add = ze_add_context,
    .remove = ze_remove_context,
};

const struct backend backend_ze = {
    .id = IPCCACHE_BACKEND_ZE,
    .name = "ze",
    .library = ZE_SONAME,
    .kinds = {[IPCCACHE_KIND_DEVICE] = &ze_kind},
    .native_kind = &ze_kind,
    .probe = ze_probe,
    .device_count = ze_device_count,
    .device_uuid = ze_device_uuid,
    .current = ze_current,
    .get_context = ze_get_context,
    .added_contexts = &ze_added_contexts,
    .query = ze_query,
    .identify = ze_identify,
    .handle_mask = ze_handle_mask,
    .inspect = ze_inspect,
    .peer_devices = ze_peer_devices,
    .streams = &ze_streams,
};
