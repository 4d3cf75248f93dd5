/* Driver 22.43, the one with an fd per get, gives a second open of a buffer the address of the
 * first and forgets that address at the first close. So there we count, and close with the last. */
#include "backend/ze/imports.h"

#include "base/fork.h"
#include "base/hash.h"
#include "base/tally.h"

/* An open or a close under way. Those of one buffer take turns, so that an open never gets an
 * address that is being closed. */
struct turn {
    ino_t inode;
    struct turn *next;
};

/* Guards the two below. Comes after the lock of the contexts, and is not held in the driver. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
FORK_ZEROES(lock);
static struct tally *imports;
FORK_ZEROES(imports);
static struct turn *turns;
FORK_ZEROES(turns);
static pthread_cond_t turn_ended = PTHREAD_COND_INITIALIZER;
FORK_ZEROES(turn_ended);

static void turn_begin(struct turn *turn)
{
    pthread_mutex_lock(&lock);
    for (const struct turn *other = turns; other;) {
        if (other->inode == turn->inode) {
            pthread_cond_wait(&turn_ended, &lock);
            other = turns;
        } else {
            other = other->next;
        }
    }
    LL_PREPEND(turns, turn);
    pthread_mutex_unlock(&lock);
}

static void turn_end(struct turn *turn)
{
    pthread_mutex_lock(&lock);
    LL_DELETE(turns, turn);
    pthread_cond_broadcast(&turn_ended);
    pthread_mutex_unlock(&lock);
}

static bool count_open(const void *buffer)
{
    pthread_mutex_lock(&lock);
    bool counted = tally_add(&imports, buffer, 0);
    pthread_mutex_unlock(&lock);
    return counted;
}

/* Whether that was the last. */
static bool count_close(const void *buffer)
{
    pthread_mutex_lock(&lock);
    bool last = tally_take(&imports, buffer, NULL) == 0;
    pthread_mutex_unlock(&lock);
    return last;
}

ze_result_t ze_import(const struct ze_device *device, ze_ipc_mem_handle_t handle, ino_t inode,
                      void **buffer)
{
    const struct ze_context *context = device->context;
    if (!context->quirks.fd_per_get)
        return ze_api.zeMemOpenIpcHandle(context->handle, device->handle, handle, 0, buffer);
    struct turn turn = {.inode = inode};
    turn_begin(&turn);
    ze_result_t result =
        ze_api.zeMemOpenIpcHandle(context->handle, device->handle, handle, 0, buffer);
    if (result == ZE_RESULT_SUCCESS && !count_open(*buffer)) {
        (void)ze_api.zeMemCloseIpcHandle(context->handle, *buffer);
        result = ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    }
    turn_end(&turn);
    return result;
}

ze_result_t ze_unimport(const struct ze_device *device, void *buffer, ino_t inode)
{
    const struct ze_context *context = device->context;
    if (!context->quirks.fd_per_get)
        return ze_api.zeMemCloseIpcHandle(context->handle, buffer);
    struct turn turn = {.inode = inode};
    turn_begin(&turn);
    ze_result_t result = count_close(buffer) ? ze_api.zeMemCloseIpcHandle(context->handle, buffer)
                                             : ZE_RESULT_SUCCESS;
    turn_end(&turn);
    return result;
}
