/* The table of contexts and devices. Level Zero has no current ones and no way to list a program's
 * contexts, so the table holds what the program hands over, and its lowest ordinal is "current". */
#include "backend/ze/context.h"

#include "base/error.h"
#include "base/fork.h"
#include "base/hash.h"

#include <stdlib.h>
#include <string.h>

/* Guards the table. Readers hold it across driver calls, which is what lets a removal wait for
 * them. It prefers readers, so a removal that waits for a long copy holds up nobody else. */
static pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
FORK_ZEROES(lock);

static struct {
    struct ze_context *contexts;
    struct ze_device *devices[BACKEND_MAX_DEVICES];
} table;
FORK_ZEROES(table);
static uint64_t last_token;
static _Atomic uint64_t current_token; /* read without the lock */
FORK_ZEROES(current_token);

void ze_contexts_enter(void)
{
    pthread_rwlock_rdlock(&lock);
}

void ze_contexts_leave(void)
{
    pthread_rwlock_unlock(&lock);
}

struct ze_context *ze_contexts(void)
{
    return table.contexts;
}

struct ze_device *ze_device_at(int ordinal)
{
    for (int i = 0; ordinal == IPCCACHE_CURRENT_DEVICE && i < BACKEND_MAX_DEVICES; i++)
        if (table.devices[i])
            return table.devices[i];
    return ordinal >= 0 && ordinal < BACKEND_MAX_DEVICES ? table.devices[ordinal] : NULL;
}

static ipccache_status_t no_context(void)
{
    return error_set(IPCCACHE_ERR_NO_BACKEND,
                     "the library has no Level Zero context; call ipccache_ze_add_context first");
}

ipccache_status_t ze_device_need(int ordinal, struct ze_device **device)
{
    *device = ze_device_at(ordinal);
    if (*device)
        return IPCCACHE_SUCCESS;
    if (!table.contexts)
        return no_context();
    return error_set(IPCCACHE_ERR_INVALID,
                     "there is no device %d; Level Zero's ordinals are those that "
                     "ipccache_ze_add_context gave",
                     ordinal);
}

struct ze_device *ze_device_of(const struct backend_context *ctx)
{
    struct ze_device *device = ze_device_at(ctx->device);
    return device && device->token == ctx->token ? device : NULL;
}

struct ze_device *ze_device_in(struct ze_context *context, ze_device_handle_t handle)
{
    for (unsigned i = 0; i < context->count; i++)
        if (context->devices[i].handle == handle)
            return &context->devices[i];
    return NULL;
}

ipccache_status_t ze_probe(void)
{
    ipccache_status_t status = ze_bind();
    return status == IPCCACHE_SUCCESS && ze_current() == 0 ? no_context() : status;
}

int ze_device_count(void)
{
    int count = BACKEND_MAX_DEVICES;
    ze_contexts_enter();
    while (count > 0 && !table.devices[count - 1])
        count--;
    ze_contexts_leave();
    return count;
}

ipccache_status_t ze_device_uuid(int ordinal, unsigned char uuid[BACKEND_UUID_SIZE])
{
    struct ze_device *device;
    ze_contexts_enter();
    ipccache_status_t status = ze_device_need(ordinal, &device);
    if (device)
        memcpy(uuid, device->uuid, BACKEND_UUID_SIZE);
    ze_contexts_leave();
    return status;
}

uint64_t ze_current(void)
{
    return atomic_load_explicit(&current_token, memory_order_acquire);
}

ipccache_status_t ze_get_context(int ordinal, struct backend_context *ctx)
{
    struct ze_device *device;
    ze_contexts_enter();
    ipccache_status_t status = ze_device_need(ordinal, &device);
    if (device)
        *ctx = (struct backend_context){device->ordinal, device->context->handle, device->token};
    ze_contexts_leave();
    return status;
}

static void publish_current(void)
{
    const struct ze_device *device = ze_device_at(IPCCACHE_CURRENT_DEVICE);
    atomic_store_explicit(&current_token, device ? device->token : 0, memory_order_release);
}

struct ze_context *ze_context_find(const void *handle)
{
    struct ze_context *context = table.contexts;
    while (context && context->handle != handle)
        context = context->next;
    return context;
}

static ipccache_status_t add_device(struct ze_context *context, ze_device_handle_t handle)
{
    if (ze_device_in(context, handle))
        return error_set(IPCCACHE_ERR_INVALID, "devices[%u] is in the list twice", context->count);
    ze_device_properties_t properties = {.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES};
    uint32_t tiles = 0;
    ipccache_status_t status = ZE_CALL(zeDeviceGetProperties, handle, &properties);
    if (status == IPCCACHE_SUCCESS)
        status = ZE_CALL(zeDeviceGetSubDevices, handle, &tiles, NULL);
    if (status != IPCCACHE_SUCCESS)
        return status;
    struct ze_device *device = &context->devices[context->count++];
    *device = (struct ze_device){.handle = handle, .context = context, .tiled = tiles > 1};
    memcpy(device->uuid, properties.uuid, BACKEND_UUID_SIZE);
    pthread_mutex_init(&device->list_lock, NULL);
    return IPCCACHE_SUCCESS;
}

static void destroy_context(struct ze_context *context)
{
    for (unsigned i = 0; i < context->count; i++) {
        if (context->devices[i].list)
            (void)ze_api.zeCommandListDestroy(context->devices[i].list);
        pthread_mutex_destroy(&context->devices[i].list_lock);
    }
    ze_events_destroy(&context->events);
    free(context);
}

static ipccache_status_t too_many(unsigned count)
{
    return error_set(IPCCACHE_ERR_NO_RESOURCES,
                     "no room for %u more devices in a row: all contexts together may have %d; "
                     "remove one with ipccache_ze_remove_context",
                     count, BACKEND_MAX_DEVICES);
}

/* Gives the context the first free run of ordinals. */
static ipccache_status_t enter_context(struct ze_context *context, int *first_device)
{
    const struct ze_context *known = ze_context_find(context->handle);
    if (known)
        return error_set(IPCCACHE_ERR_ALREADY,
                         "this context was added before; its devices are %d to %d",
                         known->devices[0].ordinal, known->devices[known->count - 1].ordinal);
    int end = 0;
    for (unsigned run = 0; run < context->count; end++) {
        if (end == BACKEND_MAX_DEVICES)
            return too_many(context->count);
        run = table.devices[end] ? 0 : run + 1;
    }
    int first = end - (int)context->count;
    for (int ordinal = first; ordinal < end; ordinal++) {
        struct ze_device *device = &context->devices[ordinal - first];
        device->ordinal = ordinal;
        device->token = ++last_token;
        table.devices[ordinal] = device;
    }
    LL_APPEND(table.contexts, context);
    publish_current();
    if (first_device)
        *first_device = first;
    return IPCCACHE_SUCCESS;
}

ipccache_status_t ze_add_context(void *handle, void *const *devices, unsigned count,
                                 int *first_device)
{
    if (count > BACKEND_MAX_DEVICES)
        return too_many(count);
    ipccache_status_t status = ze_bind();
    if (status == IPCCACHE_SUCCESS)
        status = ZE_CALL(zeContextGetStatus, handle);
    if (status != IPCCACHE_SUCCESS)
        return status;

    struct ze_context *context = calloc(1, sizeof(*context) + count * sizeof(*context->devices));
    if (!context)
        return error_no_memory();
    context->handle = handle;
    pthread_mutex_init(&context->events.lock, NULL);
    for (unsigned i = 0; i < count && status == IPCCACHE_SUCCESS; i++)
        status = add_device(context, devices[i]);
    if (status == IPCCACHE_SUCCESS)
        status = ze_quirks_learn(handle, devices[0], &context->quirks);
    if (status == IPCCACHE_SUCCESS) {
        pthread_rwlock_wrlock(&lock);
        status = enter_context(context, first_device);
        pthread_rwlock_unlock(&lock);
    }
    if (status != IPCCACHE_SUCCESS)
        destroy_context(context);
    return status;
}

static ipccache_status_t withdraw_context(struct ze_context *context)
{
    if (!context)
        return error_set(IPCCACHE_ERR_INVALID, "this context was not added");
    if (ze_events_pending(&context->events))
        return error_set(IPCCACHE_ERR_BUSY,
                         "a release or a copy still waits for a command list of this context; "
                         "let its work finish first");
    for (unsigned i = 0; i < context->count; i++)
        table.devices[context->devices[i].ordinal] = NULL;
    LL_DELETE(table.contexts, context);
    publish_current();
    destroy_context(context);
    return IPCCACHE_SUCCESS;
}

ipccache_status_t ze_remove_context(void *handle)
{
    pthread_rwlock_wrlock(&lock);
    ipccache_status_t status = withdraw_context(ze_context_find(handle));
    pthread_rwlock_unlock(&lock);
    return status;
}
