/* Starting the driver, and the owner processes. */
#include "owner.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    OWNERS = 40
};

static struct owner owners[OWNERS];
static size_t taken;
static const char *owners_driver;

void *driver_start(const char *path)
{
    void *library = dlopen(path, RTLD_NOW);
    if (!library) {
        printf("no CUDA driver: %s\n", dlerror());
        return NULL;
    }
    const char *missing = cu_bind(library);
    if (missing) {
        printf("the CUDA driver has no %s\n", missing);
        return NULL;
    }
    cu_context context = NULL;
    int result = cu.cuInit(0);
    result = result ? result : cu.cuDevicePrimaryCtxRetain(&context, 0);
    result = result ? result : cu.cuCtxSetCurrent(context);
    if (result != CU_OK)
        printf("no CUDA device: error %d\n", result);
    return result == CU_OK ? library : NULL;
}

int driver_create_chunk(cu_allocation *chunk, size_t size, int handle_types)
{
    struct cu_allocation_properties properties = {.type = CU_ALLOCATION_PINNED,
                                                  .handle_types = handle_types,
                                                  .location = {CU_LOCATION_DEVICE, 0}};
    return cu.cuMemCreate(chunk, size, &properties, 0);
}

int driver_map_chunk(cu_ptr at, size_t size, cu_allocation chunk)
{
    struct cu_access access = {{CU_LOCATION_DEVICE, 0}, CU_ACCESS_READ_WRITE};
    int result = cu.cuMemMap(at, size, 0, chunk, 0);
    result = result ? result : cu.cuMemSetAccess(at, size, &access, 1);
    return result ? result : cu.cuMemRelease(chunk);
}

int driver_create_pool(cu_pool *pool)
{
    struct cu_pool_properties properties = {.type = CU_ALLOCATION_PINNED,
                                            .handle_types = CU_HANDLE_FD,
                                            .location = {CU_LOCATION_DEVICE, 0}};
    return cu.cuMemPoolCreate(pool, &properties);
}

/* The tests look at the start only, and the rest stays sparse in the double. */
static int fill(const struct owner_message *message)
{
    size_t size = message->size < 4096 ? message->size : 4096;
    int result = cu.cuMemsetD8(message->ptr, (unsigned char)message->value, size);
    return result ? result : cu.cuCtxSynchronize();
}

static int share_vmm(struct owner_message *message)
{
    cu_allocation chunk = NULL;
    size_t size = message->size;
    int result = driver_create_chunk(&chunk, size, CU_HANDLE_FD);
    result =
        result ? result : cu.cuMemExportToShareableHandle(&message->fd, chunk, CU_HANDLE_FD, 0);
    result = result ? result : cu.cuMemAddressReserve(&message->ptr, size, 0, NULL, 0);
    result = result ? result : driver_map_chunk(message->ptr, size, chunk);
    result = result ? result : fill(message);
    result = result ? result : cu.cuMemUnmap(message->ptr, size);
    return result ? result : cu.cuMemAddressFree(message->ptr, size);
}

static int share_from_pool(struct owner_message *message)
{
    static cu_pool pool;
    int result = pool ? CU_OK : driver_create_pool(&pool);
    result =
        result ? result : cu.cuMemPoolExportToShareableHandle(&message->fd, pool, CU_HANDLE_FD, 0);
    result = result ? result : cu.cuMemAllocFromPoolAsync(&message->ptr, message->size, pool, NULL);
    result = result ? result : fill(message);
    return result ? result : cu.cuMemPoolExportPointer(&message->handle, message->ptr);
}

static int share_many(struct owner_message *message)
{
    message->fd = memfd_create("handles", 0);
    int result = CU_OK;
    for (int i = 0; result == CU_OK && i < message->value; i++) {
        result = cu.cuMemAlloc(&message->ptr, message->size);
        result = result ? result : cu.cuIpcGetMemHandle(&message->handle, message->ptr);
        if (write(message->fd, &message->handle, sizeof(cu_handle)) != sizeof(cu_handle))
            result = CU_UNKNOWN;
    }
    return result;
}

static void churn(void *arg)
{
    size_t size = ((const struct owner_message *)arg)->size;
    struct owner_message message = {.size = size};
    while (share_vmm(&message) == CU_OK && cu.cuMemAlloc(&message.ptr, size) == CU_OK &&
           cu.cuMemFree(message.ptr) == CU_OK)
        close(message.fd);
}

static int perform(struct owner_message *message)
{
    int result = CU_OK;
    char pid[16];
    switch (message->action) {
    case OWNER_START:
        snprintf(pid, sizeof(pid), "%d", message->value ? message->value : getpid());
        setenv("DOUBLE_PID", pid, 1);
        return driver_start(owners_driver) ? CU_OK : CU_NO_DEVICE;
    case OWNER_ALLOC:
        result = cu.cuMemAlloc(&message->ptr, message->size);
        result = result ? result : fill(message);
        return result ? result : cu.cuIpcGetMemHandle(&message->handle, message->ptr);
    case OWNER_ALLOC_MANY:
        return share_many(message);
    case OWNER_CHURN:
        return CU_OK;
    case OWNER_FREE:
        return cu.cuMemFree(message->ptr);
    case OWNER_VMM:
        return share_vmm(message);
    case OWNER_POOL_ALLOC:
        return share_from_pool(message);
    default:
        result = cu.cuMemFreeAsync(message->ptr, NULL);
        return result ? result : cu.cuCtxSynchronize();
    }
}

static void owner_serve(void *arg)
{
    struct owner_message *message = arg;
    message->fd = -1;
    message->value = perform(message);
    child_return_fd(message->fd);
}

void owners_prepare(const char *driver_path)
{
    owners_driver = driver_path;
    for (size_t i = 0; i < OWNERS; i++) {
        struct child *child = child_start();
        owners[i] = (struct owner){child->pid, child};
    }
}

struct owner *owners_take(void)
{
    return taken < OWNERS ? &owners[taken++] : NULL;
}

bool owner_call(const struct owner *owner, struct owner_message *message)
{
    if (!child_begin(owner->child, owner_serve, message, sizeof(*message)) ||
        !child_finish(owner->child))
        return false;
    message->fd = owner->child->fd;
    return message->action != OWNER_CHURN ||
           child_begin(owner->child, churn, message, sizeof(*message));
}

void owner_kill(struct owner *owner)
{
    if (owner->child)
        child_kill(owner->child);
    owner->child = NULL;
}

void owners_end(bool unused_too)
{
    for (size_t i = 0; i < (unused_too ? OWNERS : taken); i++)
        owner_kill(&owners[i]);
}
