/* Driver 22.43, the one with an fd per get, gives a second open of a buffer the address of the
 * first and forgets that address at the first close. So there we count, and close with the last. */
#include "backend/ze/imports.h"

#include "base/hash.h"
#include "base/process.h"

#include <stdlib.h>

struct import {
    void *buffer;
    size_t count;
    UT_hash_handle hh;
};

/* Guards the table, and keeps an open from getting an address that is being closed. Comes after the
 * lock of the contexts. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct import *imports;

static bool count_open(void *buffer)
{
    struct import *import;
    HASH_FIND_PTR(imports, &buffer, import);
    if (!import) {
        import = calloc(1, sizeof(*import));
        if (!import)
            return false;
        import->buffer = buffer;
        HASH_ADD_PTR(imports, buffer, import);
        if (!HASH_ADDED(hh, import)) {
            free(import);
            return false;
        }
    }
    import->count++;
    return true;
}

/* Whether that was the last. */
static bool count_close(void *buffer)
{
    struct import *import;
    HASH_FIND_PTR(imports, &buffer, import);
    if (!import || --import->count > 0)
        return false;
    HASH_DEL(imports, import);
    free(import);
    return true;
}

ze_result_t ze_import(const struct ze_device *device, ze_ipc_mem_handle_t handle, void **buffer)
{
    const struct ze_context *context = device->context;
    if (!context->habits.fd_per_get)
        return ze_api.zeMemOpenIpcHandle(context->handle, device->handle, handle, 0, buffer);
    pthread_mutex_lock(&lock);
    ze_result_t result =
        ze_api.zeMemOpenIpcHandle(context->handle, device->handle, handle, 0, buffer);
    if (result == ZE_RESULT_SUCCESS && !count_open(*buffer)) {
        (void)ze_api.zeMemCloseIpcHandle(context->handle, *buffer);
        result = ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    }
    pthread_mutex_unlock(&lock);
    return result;
}

ze_result_t ze_unimport(const struct ze_device *device, void *buffer)
{
    const struct ze_context *context = device->context;
    if (!context->habits.fd_per_get)
        return ze_api.zeMemCloseIpcHandle(context->handle, buffer);
    pthread_mutex_lock(&lock);
    ze_result_t result = count_close(buffer) ? ze_api.zeMemCloseIpcHandle(context->handle, buffer)
                                             : ZE_RESULT_SUCCESS;
    pthread_mutex_unlock(&lock);
    return result;
}

void ze_imports_after_fork(void)
{
    pthread_mutex_init(&lock, NULL);
    process_abandon(&imports, sizeof(struct import *));
}
