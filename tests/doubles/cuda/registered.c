/* Host memory that the program has registered, and the waits and writes that streams make in it. */
#include "driver.h"

#include <stdlib.h>
#include <utlist.h>

/* It belongs to the context that was current, and is lost with it. */
struct registration {
    struct registration *next;
    const char *base;
    size_t size;
    cu_context context;
    uint64_t context_id;
};

static struct registration *registrations;

static struct registration *registration_find(const char *ptr, size_t size)
{
    struct registration *each;
    struct registration *next;
    LL_FOREACH_SAFE (registrations, each, next) {
        if (!object_is(each->context, OBJECT_CONTEXT) || each->context->id != each->context_id) {
            LL_DELETE(registrations, each);
            free(each);
        } else if (ptr < each->base + each->size && each->base < ptr + size) {
            return each;
        }
    }
    return NULL;
}

int cuMemHostRegister_v2(void *host, size_t size, unsigned flags)
{
    CU_CALL();
    (void)flags;
    cu_context context = NULL;
    TRY(context_current(&context));
    REQUIRE(host && size && !sim_is_device_address(host), CU_INVALID_VALUE);
    UNSAFE_IN_CAPTURE();
    REQUIRE(!registration_find(host, size), CU_HOST_MEMORY_ALREADY_REGISTERED);
    struct registration *added = malloc(sizeof(*added));
    REQUIRE(added, CU_OUT_OF_MEMORY);
    *added = (struct registration){registrations, host, size, context, context->id};
    registrations = added;
    return CU_OK;
}

/* Like a free, it waits for the context's work, and holds up its launches meanwhile. */
int cuMemHostUnregister(void *host)
{
    CU_CALL();
    REQUIRE(host && !sim_is_device_address(host), CU_INVALID_VALUE);
    UNSAFE_IN_CAPTURE();
    struct registration *found = registration_find(host, 1);
    REQUIRE(found && found->base == host, CU_HOST_MEMORY_NOT_REGISTERED);
    sim_drain(found->context, SIM_DRAIN_STALLING);
    found = registration_find(host, 1);
    REQUIRE(found, CU_HOST_MEMORY_NOT_REGISTERED);
    LL_DELETE(registrations, found);
    free(found);
    return CU_OK;
}

int cuMemHostGetDevicePointer_v2(cu_ptr *ptr, void *host, unsigned flags)
{
    CU_CALL();
    const struct sim_region *region = sim_find(host);
    REQUIRE(ptr && flags == 0, CU_INVALID_VALUE);
    REQUIRE(region ? region->kind == MEMORY_PINNED : !!registration_find(host, 1),
            CU_INVALID_VALUE);
    *ptr = host;
    return CU_OK;
}

static int check_counter(const char *ptr)
{
    bool known = sim_is_device_address(ptr) ? sim_is_mapped(ptr, 8) : !!registration_find(ptr, 8);
    return known && (uintptr_t)ptr % 8 == 0 ? CU_OK : CU_INVALID_VALUE;
}

int cuStreamWaitValue64_v2(cu_stream stream, cu_ptr ptr, uint64_t value, unsigned flags)
{
    CU_CALL();
    REQUIRE(flags == 0, CU_NOT_SUPPORTED);
    TRY(check_counter(ptr));
    return stream_submit(
        stream, &(struct sim_work){.kind = SIM_WORK_AWAIT, .src = ptr, .size = 8, .value = value});
}

int cuStreamWriteValue64_v2(cu_stream stream, cu_ptr ptr, uint64_t value, unsigned flags)
{
    CU_CALL();
    (void)flags;
    TRY(check_counter(ptr));
    return stream_submit(
        stream, &(struct sim_work){.kind = SIM_WORK_STORE, .dst = ptr, .size = 8, .value = value});
}
