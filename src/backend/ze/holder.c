/* The holder's side: getting the owner's file descriptor, mapping it, and residency.
 *
 * The driver is only ever given a local fd. Left to fetch one itself, it takes the number for a
 * local one when the exporter is dead, and keeps what it fetched after the number has been reused.
 */
#include "backend/ze/imports.h"
#include "backend/ze/operations.h"
#include "base/fd.h"
#include "base/log.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* The words of a mapping's state. */
enum {
    STATE_BUFFER, /* what the driver's open gave; a pool's buffer begins below the mapping */
    STATE_INODE,  /* of the buffer */
    STATE_PEERS,  /* one bit for each ordinal that has made it resident */
};

static ipccache_status_t holder_check_foreign(const unsigned char *handle, int ordinal)
{
    struct ze_device *device;
    ze_contexts_enter();
    ipccache_status_t status = ze_device_need(ordinal, &device);
    if (device)
        status = ze_handle_check_foreign(handle, device->context->quirks.format);
    ze_contexts_leave();
    return status;
}

ipccache_status_t ze_inspect(const unsigned char *handle, struct backend_traits *traits)
{
    bool foreign = !ze_handle_is_signed(handle);
    *traits = (struct backend_traits){.self_contained = foreign, .may_repeat = true};
    return foreign ? holder_check_foreign(handle, IPCCACHE_CURRENT_DEVICE) : IPCCACHE_SUCCESS;
}

/* Takes the fd of an opaque handle out of an owner that does not use this library. */
static ipccache_status_t holder_fetch_foreign(const unsigned char *handle, int *fd)
{
    int pid = ze_handle_pid(handle);
    *fd = fd_take(pid, ze_handle_fd(handle));
    if (*fd >= 0)
        return IPCCACHE_SUCCESS;
    switch (errno) {
    case ESRCH:
    case EINVAL:
    case ENOENT:
        return error_driver(IPCCACHE_ERR_UNREACHABLE, errno,
                            "the handle's owner, process %d, is gone or in another container", pid);
    case EBADF:
        return error_driver(IPCCACHE_ERR_STALE, errno,
                            "process %d has freed the memory or put its handle", pid);
    case EPERM:
    case ENOSYS:
        return error_driver(errno == EPERM ? IPCCACHE_ERR_ACCESS : IPCCACHE_ERR_UNSUPPORTED, errno,
                            "a handle that is not from ipc_handle_get needs pidfd_getfd and the "
                            "right to ptrace process %d; have the owner use ipc_handle_get",
                            pid);
    default:
        return error_system(errno, "cannot fetch the handle's file descriptor from process %d",
                            pid);
    }
}

static ipccache_status_t holder_need_path(const struct ze_device *from, const struct ze_device *to)
{
    ze_bool_t path = from->handle == to->handle;
    ipccache_status_t status =
        path ? IPCCACHE_SUCCESS : ZE_CALL(zeDeviceCanAccessPeer, from->handle, to->handle, &path);
    if (status != IPCCACHE_SUCCESS || path)
        return status;
    return error_set(IPCCACHE_ERR_ACCESS, "device %d has no path to the memory of device %d",
                     from->ordinal, to->ordinal);
}

static const struct ze_device *holder_find_uuid(const unsigned char *uuid)
{
    for (const struct ze_context *context = ze_contexts(); uuid && context; context = context->next)
        for (unsigned i = 0; i < context->count; i++)
            if (memcmp(context->devices[i].uuid, uuid, BACKEND_UUID_SIZE) == 0)
                return &context->devices[i];
    return NULL;
}

/* The driver has one code for every failed import, so the cause is what we cannot rule out. */
static ipccache_status_t holder_explain_refusal(ze_result_t result, const struct ze_device *device,
                                                const unsigned char *uuid,
                                                enum backend_refusal *refusal)
{
    if (result != ZE_RESULT_ERROR_INVALID_ARGUMENT) {
        ipccache_status_t status = ze_check(result, "zeMemOpenIpcHandle");
        *refusal =
            status == IPCCACHE_ERR_NO_RESOURCES ? BACKEND_REFUSED_FULL : BACKEND_REFUSED_FINAL;
        return status;
    }
    if (holder_find_uuid(uuid)) {
        *refusal = BACKEND_REFUSED_FULL;
        return error_driver(IPCCACHE_ERR_NO_RESOURCES, (int)result,
                            "zeMemOpenIpcHandle refused live memory: the driver is out of memory "
                            "or of mappings (see vm.max_map_count)");
    }
    *refusal = BACKEND_REFUSED_UNCLEAR;
    if (!uuid)
        return error_driver(IPCCACHE_ERR_INVALID, (int)result,
                            "zeMemOpenIpcHandle refused the handle: it is bad or stale, device %d "
                            "has no path to it, or the driver is out of memory",
                            device->ordinal);
    char text[2 * BACKEND_UUID_SIZE + 1];
    for (size_t i = 0; i < BACKEND_UUID_SIZE; i++)
        snprintf(text + 2 * i, 3, "%02x", uuid[i]);
    return error_driver(IPCCACHE_ERR_ACCESS, (int)result,
                        "device %d cannot map memory of device %s, which is in none of the "
                        "library's contexts; check ZE_AFFINITY_MASK",
                        device->ordinal, text);
}

static void holder_unimport(const struct ze_device *device, const struct backend_mapping *mapping)
{
    void *buffer = (void *)(uintptr_t)mapping->state[STATE_BUFFER];
    ze_result_t result = ze_unimport(device, buffer, mapping->state[STATE_INODE]);
    if (result != ZE_RESULT_SUCCESS)
        log_error("zeMemCloseIpcHandle(%p) gave %#x", buffer, result);
}

/* Finds the allocation in its buffer. size 0: the rest of the buffer. */
static ipccache_status_t holder_locate(const struct ze_device *device, char *buffer,
                                       uint64_t offset, size_t size,
                                       struct backend_mapping *mapping)
{
    ze_context_handle_t context = device->context->handle;
    size_t whole;
    ipccache_status_t status = ZE_CALL(zeMemGetAddressRange, context, buffer, NULL, &whole);
    if (status != IPCCACHE_SUCCESS)
        return status;
    if (offset >= whole || size > whole - offset)
        return error_set(
            IPCCACHE_ERR_INVALID,
            "the handle is damaged: its range lies outside the %zu bytes of its buffer", whole);
    mapping->base = buffer + offset;
    mapping->size = size ? size : whole - offset;
    return ZE_CALL(zeContextMakeMemoryResident, context, device->handle, mapping->base,
                   mapping->size);
}

static ipccache_status_t holder_context_removed(void)
{
    return error_set(IPCCACHE_ERR_NO_BACKEND, "the device's context has been removed");
}

/* uuid is the owner's device, or NULL. */
static ipccache_status_t holder_map(const struct backend_request *request,
                                    const struct backend_part *part, const unsigned char *uuid,
                                    struct backend_mapping *mapping, enum backend_refusal *refusal)
{
    const struct ze_device *device = ze_device_of(request->ctx);
    if (!device)
        return holder_context_removed();
    const struct ze_device *home = holder_find_uuid(uuid);
    ipccache_status_t status = home ? holder_need_path(device, home) : IPCCACHE_SUCCESS;
    if (status != IPCCACHE_SUCCESS)
        return status;
    struct stat file;
    if (fstat(part->fd, &file) != 0)
        return error_system(errno, "cannot examine the memory's file descriptor");
    void *buffer;
    ze_result_t result =
        ze_import(device, ze_handle_for_fd(request->handle, part->fd), file.st_ino, &buffer);
    if (result != ZE_RESULT_SUCCESS)
        return holder_explain_refusal(result, device, uuid, refusal);
    mapping->state[STATE_BUFFER] = (uintptr_t)buffer;
    mapping->state[STATE_INODE] = file.st_ino;
    status = holder_locate(device, buffer, ze_handle_offset(request->handle), part->size, mapping);
    if (status != IPCCACHE_SUCCESS)
        holder_unimport(device, mapping);
    if (status == IPCCACHE_ERR_NO_RESOURCES)
        *refusal = BACKEND_REFUSED_FULL;
    return status;
}

static ipccache_status_t holder_fetch_part(const struct backend_request *request,
                                           struct backend_part *part)
{
    if (!request->source)
        return error_set(
            IPCCACHE_ERR_UNREACHABLE,
            "the memory's file descriptor has to come from its owner, which has freed "
            "it, is gone, or does not share this IPCCACHE_DIR (with IPCCACHE_TRACK=y)");
    ipccache_status_t status = request->source->next(request->source, part);
    if (status == IPCCACHE_SUCCESS &&
        (part->fd < 0 || part->size == 0 || (request->size && part->size != request->size)))
        return error_set(IPCCACHE_ERR_INVALID, "the owner's answer does not fit the handle");
    return status;
}

ipccache_status_t ze_open(const struct backend_request *request, struct backend_mapping *mapping,
                          enum backend_refusal *refusal)
{
    if (request->handle_size != IPCCACHE_HANDLE_SIZE)
        return error_set(IPCCACHE_ERR_INVALID, "this is no handle of Level Zero device memory");
    bool foreign = !ze_handle_is_signed(request->handle);
    struct backend_part part = {.size = request->size, .fd = -1};
    ipccache_status_t status = foreign ? holder_check_foreign(request->handle, request->ctx->device)
                                       : holder_fetch_part(request, &part);
    if (status == IPCCACHE_SUCCESS && foreign)
        status = holder_fetch_foreign(request->handle, &part.fd);
    if (status != IPCCACHE_SUCCESS)
        return status;
    ze_contexts_enter();
    status = holder_map(request, &part, foreign ? NULL : part.data, mapping, refusal);
    ze_contexts_leave();
    if (foreign)
        fd_close(part.fd);
    return status;
}

enum backend_closure ze_close(const struct backend_context *ctx, struct backend_mapping *mapping,
                              bool background)
{
    (void)background;
    ze_contexts_enter();
    const struct ze_device *device = ze_device_of(ctx);
    if (device) /* Closing evicts it from every device. */
        holder_unimport(device, mapping);
    ze_contexts_leave();
    return device ? BACKEND_CLOSED : BACKEND_LOST;
}

ipccache_status_t ze_peer_devices(int ordinal, int peer_ordinal, bool enable)
{
    struct ze_device *device;
    struct ze_device *peer = NULL;
    if (!enable) /* The driver keeps nothing for a pair. */
        return IPCCACHE_SUCCESS;
    ze_contexts_enter();
    ipccache_status_t status = ze_device_need(ordinal, &device);
    if (device)
        status = ze_device_need(peer_ordinal, &peer);
    if (peer)
        status = holder_need_path(peer, device);
    ze_contexts_leave();
    return status;
}

/* A device that is in several contexts has several ordinals, and any of them may want it there. */
static bool mapping_is_wanted_on(const struct ze_device *device, uint64_t peers,
                                 ze_device_handle_t handle)
{
    for (; peers; peers &= peers - 1) {
        const struct ze_device *peer = ze_device_at(__builtin_ctzll(peers));
        if (peer && peer->handle == handle)
            return true;
    }
    return device->handle == handle;
}

ipccache_status_t ze_set_peer(const struct backend_context *ctx, struct backend_mapping *mapping,
                              int peer_ordinal, bool enable)
{
    ipccache_status_t status = IPCCACHE_SUCCESS;
    ze_contexts_enter();
    const struct ze_device *device = ze_device_of(ctx);
    const struct ze_device *peer = ze_device_at(peer_ordinal);
    if (device && peer && ze_device_in(device->context, peer->handle)) {
        ze_context_handle_t context = device->context->handle;
        uint64_t bit = UINT64_C(1) << peer->ordinal;
        uint64_t others = mapping->state[STATE_PEERS] & ~bit;
        bool was_enabled = others != mapping->state[STATE_PEERS];
        if ((enable || was_enabled) && !mapping_is_wanted_on(device, others, peer->handle))
            status = enable ? ZE_CALL(zeContextMakeMemoryResident, context, peer->handle,
                                      mapping->base, mapping->size)
                            : ZE_CALL(zeContextEvictMemory, context, peer->handle, mapping->base,
                                      mapping->size);
        if (status == IPCCACHE_SUCCESS)
            mapping->state[STATE_PEERS] = enable ? others | bit : others;
    }
    ze_contexts_leave();
    return status;
}
