/* The Level Zero kit. A stream is an immediate command list. A "kernel" is a barrier that waits for
 * an event, which a host thread signals in time: that keeps a list busy on any card, with no
 * compiler for it. */
#include "kits/ze.h"

#include "harness/expect.h"
#include "harness/kit.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utlist.h>

enum {
    QUEUE_FLAG_IN_ORDER = 2 /* old loaders and drivers refuse it */
};

/* Each stays for the life of the process. */
struct command {
    void *stream;
    ze_event_pool_handle_t pool;
    ze_event_handle_t gate, done;
    unsigned ms;
    void *flag;
    struct command *next;
};

struct ze_kit_api ze;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Guards commands, the newest first. */
static struct command *commands;

/* Held by a gate's thread while it calls the driver, and for good once exit has begun. */
static pthread_mutex_t gates_lock = PTHREAD_MUTEX_INITIALIZER;
static pid_t started_in;

static void stop_gates(void)
{
    if (getpid() == started_in)
        pthread_mutex_lock(&gates_lock);
}

static void bind_function(const char *name, void *pointer)
{
    void *function = dlsym(ze_tools_runtime.loader, name);
    memcpy(pointer, &function, sizeof(function));
}

static unsigned start(void)
{
#define BIND(name, ...) bind_function(#name, &ze.name);
    ZE_ALL_REQUIRED(BIND)
    ZE_ALL_OPTIONAL(BIND)
    if (!started_in)
        expect_zero(atexit(stop_gates));
    started_in = getpid();
    return CAP_EQUAL_PIDS | CAP_NO_PTRACE | CAP_STREAMS | CAP_KERNELS | CAP_MANAGED |
           CAP_PEER_CHOICE;
}

static int allocate(void **ptr, size_t size, enum memory_kind kind)
{
    ze_host_mem_alloc_desc_t host = {.stype = ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC};
    ze_device_mem_alloc_desc_t device = {.stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC};
    void *context = ze_tools_runtime.context;
    if (kind == MEMORY_PINNED)
        return (int)ze.zeMemAllocHost(context, &host, size, 0, ptr);
    if (kind == MEMORY_MANAGED)
        return (int)ze.zeMemAllocShared(context, &device, &host, size, 0, ze_tools_device(), ptr);
    return ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;
}

static int release(void *ptr, enum memory_kind kind)
{
    (void)kind;
    return tools->free(ptr);
}

static int vmm_reserve(void **ptr, size_t size)
{
    return (int)ze.zeVirtualMemReserve(ze_tools_runtime.context, NULL, size, ptr);
}

static int vmm_unreserve(void *ptr, size_t size)
{
    return (int)ze.zeVirtualMemFree(ze_tools_runtime.context, ptr, size);
}

/* Such memory is only ever refused, so one chunk at a time will do. */
static ze_physical_mem_handle_t chunk;

static int vmm_map(void *ptr, size_t size, enum memory_kind kind)
{
    expect(kind == MEMORY_VMM_PRIVATE && !chunk);
    ze_physical_mem_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_PHYSICAL_MEM_DESC, .size = size};
    expect_zero(ze.zePhysicalMemCreate(ze_tools_runtime.context, ze_tools_device(), &desc, &chunk));
    return (int)ze.zeVirtualMemMap(ze_tools_runtime.context, ptr, size, chunk, 0,
                                   ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE);
}

static int vmm_unmap(void *ptr, size_t size)
{
    expect_zero(ze.zeVirtualMemUnmap(ze_tools_runtime.context, ptr, size));
    ze_result_t result = ze.zePhysicalMemDestroy(ze_tools_runtime.context, chunk);
    chunk = NULL;
    return (int)result;
}

static unsigned probe(void)
{
    void *ptr;
    if (vmm_reserve(&ptr, VMM_CHUNK) != 0)
        return 0;
    expect_zero(vmm_unreserve(ptr, VMM_CHUNK));
    return CAP_PRIVATE_VMM;
}

static uintptr_t current(void)
{
    return (uintptr_t)ze_tools_device();
}

static int stream_create(void **stream)
{
    ze_command_queue_desc_t desc = {.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
                                    .flags = QUEUE_FLAG_IN_ORDER,
                                    .mode = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS};
    ze_command_list_handle_t list = NULL;
    ze_result_t result =
        ze.zeCommandListCreateImmediate(ze_tools_runtime.context, ze_tools_device(), &desc, &list);
    desc.flags = 0;
    if (result != ZE_RESULT_SUCCESS)
        result = ze.zeCommandListCreateImmediate(ze_tools_runtime.context, ze_tools_device(), &desc,
                                                 &list);
    *stream = list;
    return (int)result;
}

static struct command *command_new(void *stream)
{
    struct command *command = calloc(1, sizeof(*command));
    expect(command);
    command->stream = stream;
    ze_event_pool_desc_t pool = {.stype = ZE_STRUCTURE_TYPE_EVENT_POOL_DESC,
                                 .flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE,
                                 .count = 2};
    ze_event_desc_t event = {.stype = ZE_STRUCTURE_TYPE_EVENT_DESC,
                             .signal = ZE_EVENT_SCOPE_FLAG_HOST,
                             .wait = ZE_EVENT_SCOPE_FLAG_HOST};
    expect_zero(ze.zeEventPoolCreate(ze_tools_runtime.context, &pool, 0, NULL, &command->pool));
    expect_zero(ze.zeEventCreate(command->pool, &event, &command->gate));
    event.index = 1;
    expect_zero(ze.zeEventCreate(command->pool, &event, &command->done));
    pthread_mutex_lock(&lock);
    LL_PREPEND(commands, command);
    pthread_mutex_unlock(&lock);
    return command;
}

static int stream_sync(void *stream)
{
    if (!stream) /* There is no default stream, so nothing is queued on it. */
        return 0;
    ze_event_handle_t done = command_new(stream)->done;
    ze_result_t result = ze.zeCommandListAppendBarrier(stream, done, 0, NULL);
    return (int)(result != ZE_RESULT_SUCCESS ? result
                                             : ze.zeEventHostSynchronize(done, UINT64_MAX));
}

static int stream_destroy(void *stream)
{
    int code = stream_sync(stream);
    return code ? code : (int)ze.zeCommandListDestroy(stream);
}

/* An old loader cannot ask a list, so this knows only of the kit's own commands. */
static bool stream_busy(void *stream)
{
    struct command *last;
    pthread_mutex_lock(&lock);
    LL_SEARCH_SCALAR(commands, last, stream, stream);
    pthread_mutex_unlock(&lock);
    return last && ze.zeEventQueryStatus(last->done) == ZE_RESULT_NOT_READY;
}

static int copy_async(void *dst, const void *src, size_t size, void *stream)
{
    return (int)ze.zeCommandListAppendMemoryCopy(stream, dst, src, size, command_new(stream)->done,
                                                 0, NULL);
}

static void *open_gate(void *arg)
{
    const struct command *command = arg;
    sleep_ms(command->ms);
    for (uint32_t value = 0; value == 0; sleep_ms(2)) {
        value = 1;
        pthread_mutex_lock(&gates_lock);
        if (command->flag)
            expect_zero(tools->copy(&value, command->flag, sizeof(value)));
        if (value != 0)
            expect_zero(ze.zeEventHostSignal(command->gate));
        pthread_mutex_unlock(&gates_lock);
    }
    return NULL;
}

static int launch(void *stream, unsigned ms, void *flag)
{
    struct command *command = command_new(stream);
    command->ms = ms;
    command->flag = flag;
    pthread_t thread;
    expect_zero(ze.zeCommandListAppendBarrier(stream, command->done, 1, &command->gate));
    expect_zero(pthread_create(&thread, NULL, open_gate, command));
    return pthread_detach(thread);
}

static int launch_spin(void *stream, unsigned ms)
{
    return launch(stream, ms, NULL);
}

static int launch_wait(void *stream, void *flag)
{
    return launch(stream, 0, flag);
}

static int launch_set(void *stream, void *flag)
{
    static const uint32_t one = 1;
    return copy_async(flag, &one, sizeof(one), stream);
}

const struct kit kit_ze = {
    .name = "ze",
    .backend = IPCCACHE_BACKEND_ZE,
    .visible_devices = "ZE_AFFINITY_MASK",
    .open_call = "zeMemOpenIpcHandle",
    .close_call = "zeMemCloseIpcHandle",
    .open_failure = ZE_RESULT_ERROR_DEVICE_LOST,
    .start = start,
    .probe = probe,
    .alloc = allocate,
    .free = release,
    .vmm_reserve = vmm_reserve,
    .vmm_unreserve = vmm_unreserve,
    .vmm_map = vmm_map,
    .vmm_unmap = vmm_unmap,
    .current = current,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .stream_sync = stream_sync,
    .stream_busy = stream_busy,
    .copy_async = copy_async,
    .launch_spin = launch_spin,
    .launch_wait = launch_wait,
    .launch_set = launch_set,
};
