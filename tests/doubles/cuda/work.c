/* What streams run: copies, fills, callbacks, and the kernels of kernels.h. */
#include "driver.h"

#include <stdlib.h>
#include <string.h>

/* No stream: the default one, and complete on return. */
static char blocking_call;

/* A copy may span VMM chunks, but no other allocations. It reaches any device's memory, provided
 * that some device has access to it. */
static bool can_copy(const void *ptr, size_t size)
{
    if (!ptr || !sim_is_device_address(ptr))
        return ptr != NULL;
    const struct sim_region *region = sim_find(ptr);
    return region && region->access &&
           (region->kind == MEMORY_VMM ||
            size <= (size_t)(region->base + region->size - (const char *)ptr));
}

static int issue(cu_stream handle, const struct sim_work *work)
{
    if (handle != &blocking_call)
        return stream_submit(handle, work);
    struct sim_stream *stream = NULL;
    TRY(stream_use(NULL, &stream));
    return result_of(sim_run(stream, work));
}

static bool is_pageable(const void *ptr)
{
    return !sim_is_device_address(ptr);
}

static void free_staging(const struct sim_work *work)
{
    free(work->argument);
}

static enum sim_status submit_staged(struct sim_stream *stream, struct sim_work work)
{
    void *staging = malloc(work.size);
    if (!staging)
        return SIM_NO_MEMORY;
    work.src = memcpy(staging, work.src, work.size);
    enum sim_status status = sim_submit(stream, &work);
    sim_submit(stream, &(struct sim_work){
                           .kind = SIM_WORK_CALL, .call = free_staging, .argument = staging});
    return status;
}

static int copy(void *dst, const void *src, size_t size, cu_stream handle)
{
    if (size == 0)
        return CU_OK;
    REQUIRE(can_copy(dst, size) && can_copy(src, size), CU_INVALID_VALUE);
    struct sim_work work = {.kind = SIM_WORK_COPY, .dst = dst, .src = src, .size = size};
    if (handle == &blocking_call || !(is_pageable(dst) || is_pageable(src)))
        return issue(handle, &work);
    /* The driver is done with pageable memory when even an asynchronous copy returns. */
    struct sim_stream *stream = NULL;
    TRY(stream_use(handle, &stream));
    if (sim_capture_state(stream) != SIM_CAPTURE_NONE)
        return issue(handle, &work);
    return result_of(is_pageable(dst) ? sim_run(stream, &work) : submit_staged(stream, work));
}

#define COPY(name)                                                                                 \
    int name(void *dst, const void *src, size_t size)                                              \
    {                                                                                              \
        CU_CALL();                                                                                 \
        return copy(dst, src, size, &blocking_call);                                               \
    }
#define COPY_ASYNC(name)                                                                           \
    int name(void *dst, const void *src, size_t size, cu_stream stream)                            \
    {                                                                                              \
        CU_CALL();                                                                                 \
        return copy(dst, src, size, stream);                                                       \
    }
COPY(cuMemcpy)
COPY(cuMemcpyHtoD_v2)
COPY(cuMemcpyDtoH_v2)
COPY(cuMemcpyDtoD_v2)
COPY_ASYNC(cuMemcpyAsync)
COPY_ASYNC(cuMemcpyHtoDAsync_v2)
COPY_ASYNC(cuMemcpyDtoHAsync_v2)
COPY_ASYNC(cuMemcpyDtoDAsync_v2)

static int fill(cu_ptr dst, unsigned value, unsigned width, size_t count, cu_stream handle)
{
    if (count == 0)
        return CU_OK;
    size_t size = count * width;
    REQUIRE(!is_pageable(dst) && can_copy(dst, size) && (uintptr_t)dst % width == 0,
            CU_INVALID_VALUE);
    return issue(
        handle,
        &(struct sim_work){
            .kind = SIM_WORK_FILL, .dst = dst, .size = size, .value = value, .width = width});
}

int cuMemsetD8_v2(cu_ptr dst, unsigned char value, size_t count)
{
    CU_CALL();
    return fill(dst, value, 1, count, &blocking_call);
}

int cuMemsetD32_v2(cu_ptr dst, unsigned value, size_t count)
{
    CU_CALL();
    return fill(dst, value, 4, count, &blocking_call);
}

int cuMemsetD8Async(cu_ptr dst, unsigned char value, size_t count, cu_stream stream)
{
    CU_CALL();
    return fill(dst, value, 1, count, stream);
}

int cuMemsetD32Async(cu_ptr dst, unsigned value, size_t count, cu_stream stream)
{
    CU_CALL();
    return fill(dst, value, 4, count, stream);
}

static struct sim_work await_word(const void *ptr, uint32_t value)
{
    return (struct sim_work){.kind = SIM_WORK_AWAIT, .src = ptr, .size = 4, .value = value};
}

static struct sim_work store_word(void *ptr, uint32_t value)
{
    return (struct sim_work){.kind = SIM_WORK_STORE, .dst = ptr, .size = 4, .value = value};
}

static int check_word(const char *ptr)
{
    return sim_is_mapped(ptr, 4) && (uintptr_t)ptr % 4 == 0 ? CU_OK : CU_INVALID_VALUE;
}

/* Waiting for equality is taken as waiting for at least the value. */
int cuStreamWaitValue32_v2(cu_stream stream, cu_ptr ptr, uint32_t value, unsigned flags)
{
    CU_CALL();
    REQUIRE(flags <= 1, CU_NOT_SUPPORTED);
    TRY(check_word(ptr));
    struct sim_work work = await_word(ptr, value);
    return stream_submit(stream, &work);
}

int cuStreamWaitValue32(cu_stream stream, cu_ptr ptr, uint32_t value, unsigned flags)
{
    return cuStreamWaitValue32_v2(stream, ptr, value, flags);
}

int cuStreamWriteValue32_v2(cu_stream stream, cu_ptr ptr, uint32_t value, unsigned flags)
{
    CU_CALL();
    (void)flags;
    TRY(check_word(ptr));
    struct sim_work work = store_word(ptr, value);
    return stream_submit(stream, &work);
}

int cuStreamWriteValue32(cu_stream stream, cu_ptr ptr, uint32_t value, unsigned flags)
{
    return cuStreamWriteValue32_v2(stream, ptr, value, flags);
}

_Thread_local bool in_host_function;

static void call_back(const struct sim_work *work)
{
    in_host_function = true;
    work->function(work->argument);
    in_host_function = false;
}

int cuLaunchHostFunc(cu_stream stream, void (*function)(void *), void *argument)
{
    CU_CALL();
    REQUIRE(function, CU_INVALID_VALUE);
    struct sim_work work = {
        .kind = SIM_WORK_CALL, .call = call_back, .function = function, .argument = argument};
    return stream_submit(stream, &work);
}

struct callback {
    cu_callback function;
    cu_stream stream;
    void *argument;
};

static void run_callback(void *argument)
{
    struct callback *callback = argument;
    callback->function(callback->stream, CU_OK, callback->argument);
    free(callback);
}

int cuStreamAddCallback(cu_stream stream, cu_callback function, void *argument, unsigned flags)
{
    CU_CALL();
    REQUIRE(function && flags == 0, CU_INVALID_VALUE);
    struct sim_stream *queue = NULL;
    TRY(stream_use(stream, &queue));
    REQUIRE(!sim_capture_break(queue), CU_STREAM_CAPTURE_UNSUPPORTED);
    struct callback *callback = malloc(sizeof(*callback));
    REQUIRE(callback, CU_OUT_OF_MEMORY);
    *callback = (struct callback){function, stream, argument};
    struct sim_work work = {
        .kind = SIM_WORK_CALL, .call = call_back, .function = run_callback, .argument = callback};
    enum sim_status status = sim_submit(queue, &work);
    if (status != SIM_OK)
        free(callback);
    return result_of(status);
}

enum kernel {
    SPIN,
    WAIT_FLAG,
    SET_FLAG,
    FILL,
    COPY_BYTES,
    KERNELS
};
/* This is the one module, and its entries are the kernels. */
static const char *kernel_names[KERNELS] = {"spin", "wait_flag", "set_flag", "fill", "copy"};

int cuModuleLoadData(void **module, const void *image)
{
    CU_CALL();
    REQUIRE(module && image, CU_INVALID_VALUE);
    cu_context context = NULL;
    TRY(context_current(&context));
    *module = kernel_names;
    return CU_OK;
}

int cuModuleUnload(void *module)
{
    CU_CALL();
    return module == kernel_names ? CU_OK : CU_INVALID_HANDLE;
}

int cuModuleGetFunction(void **kernel, void *module, const char *name)
{
    CU_CALL();
    REQUIRE(kernel && name, CU_INVALID_VALUE);
    REQUIRE(module == kernel_names, CU_INVALID_HANDLE);
    for (int i = 0; i < KERNELS; i++) {
        if (strcmp(kernel_names[i], name) == 0) {
            *kernel = &kernel_names[i];
            return CU_OK;
        }
    }
    return CU_NOT_FOUND;
}

static uint64_t word_at(const void *argument)
{
    uint64_t word = 0;
    memcpy(&word, argument, sizeof(word));
    return word;
}

static struct sim_work work_of(enum kernel kernel, void **arguments)
{
    uint64_t first = word_at(arguments[0]);
    switch (kernel) {
    case SPIN:
        return (struct sim_work){.kind = SIM_WORK_SLEEP, .value = first / 1000};
    case WAIT_FLAG:
        return await_word((void *)first, 1);
    case SET_FLAG:
        return store_word((void *)first, 1);
    case FILL:
        return (struct sim_work){.kind = SIM_WORK_FILL,
                                 .dst = (void *)first,
                                 .size = word_at(arguments[1]),
                                 .value = *(const uint32_t *)arguments[2]};
    default:
        return (struct sim_work){.kind = SIM_WORK_COPY,
                                 .dst = (void *)first,
                                 .src = (void *)word_at(arguments[1]),
                                 .size = word_at(arguments[2])};
    }
}

int cuLaunchKernel(void *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   cu_stream stream, void **arguments, void **extra)
{
    CU_CALL();
    (void)shared_bytes;
    REQUIRE(grid_x && grid_y && grid_z && block_x && block_y && block_z && arguments && !extra,
            CU_INVALID_VALUE);
    size_t index = ((uintptr_t)kernel - (uintptr_t)kernel_names) / sizeof(*kernel_names);
    REQUIRE(index < KERNELS, CU_INVALID_HANDLE);
    struct sim_work work = work_of((enum kernel)index, arguments);
    work.kernel = true;
    return stream_submit(stream, &work);
}
