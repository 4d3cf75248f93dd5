/* Host memory that the program has registered, and the waits and writes that streams make in it. */
#include "driver.h"

/* It belongs to the context that is current, and is lost with it. */
int cuMemHostRegister_v2(void *host, size_t size, unsigned flags)
{
    CU_CALL();
    (void)flags;
    cu_context context = NULL;
    TRY(context_current(&context));
    UNSAFE_IN_CAPTURE();
    enum sim_status status = sim_register(context, host, size);
    return status == SIM_OVERLAP ? CU_HOST_MEMORY_ALREADY_REGISTERED : result_of(status);
}

/* Like a free, it waits for the context's work, and holds up its launches meanwhile. */
int cuMemHostUnregister(void *host)
{
    CU_CALL();
    REQUIRE(host && !sim_is_device_address(host), CU_INVALID_VALUE);
    UNSAFE_IN_CAPTURE();
    return sim_unregister(host, SIM_DRAIN_STALLING) ? CU_OK : CU_HOST_MEMORY_NOT_REGISTERED;
}

int cuMemHostGetDevicePointer_v2(cu_ptr *ptr, void *host, unsigned flags)
{
    CU_CALL();
    const struct sim_region *region = sim_find(host);
    REQUIRE(ptr && flags == 0, CU_INVALID_VALUE);
    REQUIRE(region ? region->kind == MEMORY_PINNED : sim_is_registered(host), CU_INVALID_VALUE);
    *ptr = host;
    return CU_OK;
}

static int submit_counter(cu_stream handle, enum sim_work_kind kind, cu_ptr ptr, uint64_t value)
{
    struct sim_stream *stream = NULL;
    TRY(stream_use(handle, &stream));
    return result_of(sim_submit_counter(stream, kind, ptr, value));
}

int cuStreamWaitValue64_v2(cu_stream stream, cu_ptr ptr, uint64_t value, unsigned flags)
{
    CU_CALL();
    REQUIRE(flags == 0, CU_NOT_SUPPORTED);
    return submit_counter(stream, SIM_WORK_AWAIT, ptr, value);
}

int cuStreamWriteValue64_v2(cu_stream stream, cu_ptr ptr, uint64_t value, unsigned flags)
{
    CU_CALL();
    (void)flags;
    return submit_counter(stream, SIM_WORK_STORE, ptr, value);
}
