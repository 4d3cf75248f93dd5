/* The layouts of Level Zero handles. docs/level-zero.md has them by driver version. */
#include "backend/ze/handle.h"

#include "base/error.h"

#include <string.h>

enum {
    AT_FD = 0,
    AT_OPAQUE_SIGNATURE = 4, /* an opaque handle's fd uses half of its slot */
    AT_OFFSET = 8,
    AT_PID = 16,  /* in a plain handle the memory type, 0 for a device */
    AT_KIND = 20, /* two bytes, both 0 for an fd of device memory */
    AT_FD_COPY = 22,
    AT_PLAIN_SIGNATURE = 32,
    AT_COMPRESSED = 54,
    AT_COMPRESSED_TWICE = 62, /* its offset in ZE_FORMAT_OPAQUE_TWICE */
    AT_MAGIC = 63,            /* the one byte that no driver writes */
    MAGIC = 0xc5,
};

/* Bytes 0 to 21 and the plain signature. */
const uint64_t ze_handle_mask[BACKEND_HANDLE_WORDS] = {UINT64_MAX, UINT64_MAX, UINT64_MAX >> 16,
                                                       [AT_PLAIN_SIGNATURE / 8] = UINT64_MAX};

static uint64_t field(const void *handle, size_t at, size_t size)
{
    uint64_t value = 0;
    memcpy(&value, (const char *)handle + at, size);
    return value;
}

int ze_handle_fd(const void *handle)
{
    return (int)field(handle, AT_FD, 4);
}

int ze_handle_pid(const void *handle)
{
    return (int)field(handle, AT_PID, 4);
}

uint64_t ze_handle_offset(const void *handle)
{
    return field(handle, AT_OFFSET, 8);
}

static bool is_opaque_device_memory(const void *handle)
{
    return ze_handle_fd(handle) >= 0 && ze_handle_pid(handle) > 0 && field(handle, AT_KIND, 2) == 0;
}

static bool has_fd_twice(const void *handle)
{
    return field(handle, AT_FD_COPY, 4) == field(handle, AT_FD, 4);
}

enum ze_format ze_handle_format(const ze_ipc_mem_handle_t *handle)
{
    /* No field names the format, but each has a length of its own. */
    size_t written = sizeof(handle->data);
    while (written > 0 && (unsigned char)handle->data[written - 1] == ZE_HANDLE_POISON)
        written--;
    bool opaque = is_opaque_device_memory(handle) && ze_handle_offset(handle) == 0;
    switch (written) {
    case AT_OFFSET:
    case AT_OFFSET + 1:
    case AT_PID + 1:
        for (size_t i = sizeof(int); i < written; i++)
            if (handle->data[i] != 0)
                return ZE_FORMAT_UNKNOWN;
        return ZE_FORMAT_PLAIN;
    case AT_FD_COPY:
    case AT_COMPRESSED:
    case AT_COMPRESSED + 1:
        return opaque ? ZE_FORMAT_OPAQUE : ZE_FORMAT_UNKNOWN;
    case AT_COMPRESSED_TWICE + 1:
        return opaque && has_fd_twice(handle) ? ZE_FORMAT_OPAQUE_TWICE : ZE_FORMAT_UNKNOWN;
    default:
        return ZE_FORMAT_UNKNOWN;
    }
}

ipccache_status_t ze_handle_sign(unsigned char *handle, enum ze_format format, uint64_t signature)
{
    bool plain = format == ZE_FORMAT_PLAIN;
    if (plain ? ze_handle_pid(handle) != 0 : !is_opaque_device_memory(handle))
        return error_set(IPCCACHE_ERR_UNSUPPORTED,
                         "the driver's handle for this memory is of a kind that this release does "
                         "not know; allocate it with zeMemAllocDevice");
    signature |= 1;
    memcpy(handle + (plain ? AT_PLAIN_SIGNATURE : AT_OPAQUE_SIGNATURE), &signature, plain ? 8 : 4);
    handle[AT_MAGIC] = MAGIC;
    return IPCCACHE_SUCCESS;
}

bool ze_handle_is_signed(const unsigned char *handle)
{
    size_t at = ze_handle_pid(handle) == 0 ? AT_PLAIN_SIGNATURE : AT_OPAQUE_SIGNATURE;
    return handle[AT_MAGIC] == MAGIC && (handle[at] & 1);
}

ipccache_status_t ze_handle_check_foreign(const unsigned char *handle, enum ze_format format)
{
    if (ze_handle_fd(handle) < 0 || (field(handle, AT_FD, 8) == 0 && ze_handle_pid(handle) == 0))
        return error_set(IPCCACHE_ERR_INVALID, "these bytes are no Level Zero handle");
    if (format == ZE_FORMAT_UNKNOWN || format == ZE_FORMAT_PLAIN || ze_handle_pid(handle) == 0)
        return error_set(IPCCACHE_ERR_UNSUPPORTED,
                         "the handle is not from ipc_handle_get, and its file descriptor number "
                         "means nothing in this process; have the owner use ipc_handle_get or "
                         "ipc_handle_export");
    if (!is_opaque_device_memory(handle))
        return error_set(IPCCACHE_ERR_INVALID,
                         "these bytes are no Level Zero handle of device memory");
    if (format == ZE_FORMAT_OPAQUE_TWICE && !has_fd_twice(handle))
        return error_set(IPCCACHE_ERR_UNSUPPORTED,
                         "the handle's file descriptor number was changed, so it does not say "
                         "whose it is; pass the handle as its owner got it");
    return IPCCACHE_SUCCESS;
}

ze_ipc_mem_handle_t ze_handle_for_fd(const unsigned char *handle, int fd)
{
    /* An opaque driver takes the fd as local if the pid is 0 (up to 26.14) or if the second copy
     * differs (later). Ours is never 0, so zeros do both. The offset stays 0 too, since a driver
     * from before pools would take it for the memory type. */
    ze_ipc_mem_handle_t local = {{0}};
    memcpy(local.data + AT_FD, &fd, sizeof(fd));
    size_t at = has_fd_twice(handle) ? AT_COMPRESSED_TWICE : AT_COMPRESSED;
    local.data[at] = (char)(handle[at] == 1);
    return local;
}
