/* Handles in each release's layout, the table of exported fds, and opening. */
#include "driver.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <uthash.h>
#include <utlist.h>

struct fields {
    int fd, pid;
    uint64_t offset;
    unsigned char host; /* the memory type */
    bool fetch;         /* the fd is the exporter's, not ours */
};

struct exported {
    sim_block_t block;
    int fd;
    long gets;
    struct fields first;
    UT_hash_handle by_block, by_fd;
};

struct fetched {
    struct fields key;
    sim_block_t block; /* held for ever */
    struct fetched *next;
};

static struct exported *exports_by_block, *exports_by_fd;
static struct fetched *fetched_fds;

/* Writes only as many bytes as that release does. */
static void encode(struct fields fields, ze_ipc_mem_handle_t *handle)
{
    long release = behaviour.release;
    char bytes[ZE_MAX_IPC_HANDLE_SIZE] = {0};
    size_t size = 8;
    memcpy(bytes, &fields.fd, 4);
    memcpy(bytes + 8, &fields.offset, 8);
    if (release >= RELEASE_OPAQUE) {
        memcpy(bytes + 16, &fields.pid, 4);
        bytes[21] = (char)fields.host;
        size = release >= RELEASE_COMPRESSED ? 55 : 54;
    } else if (release >= RELEASE_TYPED) {
        size = release >= RELEASE_OFFSET ? 17 : 9;
        bytes[size - 1] = (char)fields.host;
    }
    if (release >= RELEASE_FD_TWICE) {
        memcpy(bytes + 22, &fields.fd, 4);
        size = release >= RELEASE_UNKNOWN ? 64 : 63;
    }
    memcpy(handle->data, bytes, size);
}

static struct fields decode(const ze_ipc_mem_handle_t *handle)
{
    long release = behaviour.release;
    const char *bytes = handle->data;
    struct fields fields = {0};
    memcpy(&fields.fd, bytes, 4);
    if (release >= RELEASE_OFFSET)
        memcpy(&fields.offset, bytes + 8, 8);
    if (release >= RELEASE_OPAQUE) {
        memcpy(&fields.pid, bytes + 16, 4);
        fields.host = (unsigned char)bytes[21];
        fields.fetch =
            release >= RELEASE_FD_TWICE ? memcmp(bytes, bytes + 22, 4) == 0 : fields.pid != 0;
    } else if (release >= RELEASE_TYPED) {
        fields.host = (unsigned char)bytes[release >= RELEASE_OFFSET ? 16 : 8];
    }
    return fields;
}

static uint64_t published_as(int fd)
{
    return (uint64_t)(unsigned)fd + 1;
}

static struct exported *export_of_block(sim_block_t block)
{
    struct exported *exported;
    HASH_FIND(by_block, exports_by_block, &block, sizeof(block), exported);
    return exported;
}

static struct exported *export_of_fd(int fd)
{
    struct exported *exported;
    HASH_FIND(by_fd, exports_by_fd, &fd, sizeof(fd), exported);
    return exported;
}

static void export_drop(struct exported *exported, bool close_fd)
{
    sim_publish(published_as(exported->fd), 0);
    if (close_fd)
        close(exported->fd);
    HASH_DELETE(by_block, exports_by_block, exported);
    HASH_DELETE(by_fd, exports_by_fd, exported);
    free(exported);
}

/* The lowest free number from DOUBLE_ZE_FIRST_FD on. */
static int export_fd(sim_block_t block)
{
    int fd = sim_block_export(block);
    if (fd < 0 || fd >= behaviour.first_fd)
        return fd;
    int moved = fcntl(fd, F_DUPFD_CLOEXEC, (int)behaviour.first_fd);
    close(fd);
    return moved;
}

static struct exported *export_add(sim_block_t block, struct fields first)
{
    struct exported *exported = calloc(1, sizeof(*exported));
    first.fd = exported ? export_fd(block) : -1;
    if (first.fd < 0) {
        free(exported);
        return NULL;
    }
    *exported = (struct exported){.block = block, .fd = first.fd, .first = first};
    HASH_ADD(by_block, exports_by_block, block, sizeof(block), exported);
    HASH_ADD(by_fd, exports_by_fd, fd, sizeof(first.fd), exported);
    if (behaviour.release >= RELEASE_OPAQUE)
        sim_publish(published_as(first.fd), block);
    return exported;
}

void export_freed(sim_block_t block, bool last)
{
    /* Also when the allocation that goes is a neighbour that was never exported. */
    struct exported *exported = export_of_block(block);
    if (exported && (--exported->gets == 0 || last))
        export_drop(exported, behaviour.release >= RELEASE_FREE_CLOSES);
}

ze_result_t zeMemGetIpcHandle(ze_context_handle_t hContext, const void *ptr,
                              ze_ipc_mem_handle_t *pIpcHandle)
{
    CONTEXT_CALL(hContext);
    const struct sim_region *region = sim_find(ptr);
    if (!region)
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    struct fields fields = {.pid = sim_pid(),
                            .offset = region->slice ? (uintptr_t)ptr % SIM_GRANULE : 0,
                            .host = region->kind == ZE_MEMORY_TYPE_HOST};
    if (behaviour.release < RELEASE_ONE_FD) {
        fields.fd = export_fd(region->block);
    } else {
        struct exported *exported = export_of_block(region->block);
        if (!exported)
            exported = export_add(region->block, fields);
        if (exported)
            exported->gets++;
        fields.fd = exported ? exported->fd : -1;
    }
    if (fields.fd < 0)
        return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    encode(fields, pIpcHandle);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeMemPutIpcHandle(ze_context_handle_t hContext, ze_ipc_mem_handle_t handle)
{
    CONTEXT_CALL(hContext);
    if (behaviour.release < RELEASE_PUT)
        return ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;
    struct exported *exported = export_of_fd(decode(&handle).fd);
    if (exported && --exported->gets == 0)
        export_drop(exported, true);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeMemGetIpcHandleFromFileDescriptorExp(ze_context_handle_t hContext, uint64_t handle,
                                                   ze_ipc_mem_handle_t *pIpcHandle)
{
    CONTEXT_CALL(hContext);
    const struct exported *exported = export_of_fd((int)handle);
    if (!exported)
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    encode(exported->first, pIpcHandle);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeMemGetFileDescriptorFromIpcHandleExp(ze_context_handle_t hContext,
                                                   ze_ipc_mem_handle_t ipcHandle, uint64_t *pHandle)
{
    CONTEXT_CALL(hContext);
    const struct exported *exported = export_of_fd(decode(&ipcHandle).fd);
    if (!exported)
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    *pHandle = (uint64_t)exported->fd;
    return ZE_RESULT_SUCCESS;
}

static sim_block_t fetch(struct fields fields)
{
    struct fetched *known;
    LL_FOREACH (fetched_fds, known)
        if (known->key.pid == fields.pid && known->key.fd == fields.fd &&
            known->key.offset == fields.offset)
            return known->block;
    if (fields.pid <= 0 || !sim_process_alive((sim_process_t)fields.pid))
        return sim_block_of_fd(fields.fd); /* whatever has that number here */
    sim_block_t block = sim_lookup((sim_process_t)fields.pid, published_as(fields.fd));
    if (block && behaviour.stale_fds && sim_block_hold(block) == SIM_OK &&
        (known = malloc(sizeof(*known)))) {
        *known = (struct fetched){.key = fields, .block = block};
        LL_PREPEND(fetched_fds, known);
    }
    return block;
}

static struct sim_region *earlier_import(sim_block_t block, int device)
{
    struct sim_region *region = sim_next(NULL);
    while (region && !(region->imported && region->block == block && region->device == device))
        region = sim_next(region->base);
    return region;
}

ze_result_t zeMemOpenIpcHandle(ze_context_handle_t hContext, ze_device_handle_t hDevice,
                               ze_ipc_mem_handle_t handle, ze_ipc_memory_flags_t flags, void **pptr)
{
    CONTEXT_CALL(hContext);
    (void)flags;
    struct fields fields = decode(&handle);
    sim_block_t block = fields.fetch ? fetch(fields) : sim_block_of_fd(fields.fd);
    struct sim_block_info info;
    if (!context_has(hContext, hDevice) || fields.host > 1 || !block ||
        !sim_block_info(block, &info) || !device_reaches(hDevice, block))
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    struct sim_region *region =
        behaviour.release < RELEASE_ONE_FD ? earlier_import(block, hDevice->ordinal) : NULL;
    if (!region) {
        if (sim_map(hDevice->ordinal, block, 0, info.size, NULL, SIM_IMPORTED, &region) != SIM_OK)
            return ZE_RESULT_ERROR_INVALID_ARGUMENT;
        region->kind = fields.host ? ZE_MEMORY_TYPE_HOST : ZE_MEMORY_TYPE_DEVICE;
        region->domain = hContext;
        region->data = hDevice;
        region->access = 0; /* until it is made resident */
    }
    sim_count(DOUBLE_OPENS, 1);
    *pptr = region->base + fields.offset;
    return ZE_RESULT_SUCCESS;
}
