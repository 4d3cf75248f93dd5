/* Contexts: primary and created ones, each thread's stack of them, and peer access. */
#include "driver.h"

#include <stdatomic.h>

enum {
    MAX_DEPTH = 32,
    ALL_LIMITS = 1 << CU_LIMIT_STACK | 1 << CU_LIMIT_PRINTF | 1 << CU_LIMIT_HEAP,
    /* What a created context takes of the device. A primary one is free here. */
    OVERHEAD_BYTES = 523 << 20,
    OVERHEAD_WITHOUT_LIMITS_BYTES = 259 << 20,
};

/* Contexts are never freed, so a thread can read its current one without the lock. */
static cu_context primaries[SIM_MAX_DEVICES];
static uint64_t last_id;
static _Thread_local struct {
    cu_context contexts[MAX_DEPTH + 1]; /* the first is always NULL */
    unsigned depth;
} stack;

static int check_context(cu_context context)
{
    REQUIRE(context, CU_INVALID_CONTEXT);
    return context->id ? CU_OK : CU_CONTEXT_IS_DESTROYED;
}

int context_current(cu_context *context)
{
    *context = stack.contexts[stack.depth];
    return check_context(*context);
}

static int activate(cu_context context)
{
    context->default_stream = sim_stream_create(context->device, context, SIM_STREAM_DEFAULT);
    REQUIRE(context->default_stream, CU_OUT_OF_MEMORY);
    context->id = ++last_id;
    return CU_OK;
}

static void deactivate(cu_context context)
{
    sim_drain(context, SIM_DRAIN_QUIETLY);
    if (!context->id)
        return;
    context->id = 0;
    stream_forget_context(context);
    sim_unregister_all(context);
    for (struct sim_region *region = sim_next(NULL); region;) {
        const char *base = region->base;
        if (region->domain == context && region->imported)
            ipc_lose(region);
        else if (region->domain == context)
            sim_free(region);
        region = sim_next(base);
    }
    for (int peer = 0; context->primary && peer < sim_device_count(); peer++) {
        sim_peer_set(context->device, peer, false);
        sim_peer_set(peer, context->device, false);
    }
    if (context->overhead) {
        sim_block_release(context->overhead);
        sim_count(DOUBLE_CONTEXTS, -1);
    }
}

static int primary_of(int device, cu_context *context)
{
    TRY(check_device(device));
    if (!primaries[device]) {
        primaries[device] = object_create(OBJECT_CONTEXT, sizeof(struct cu_context));
        REQUIRE(primaries[device], CU_OUT_OF_MEMORY);
        primaries[device]->device = device;
        primaries[device]->primary = true;
    }
    *context = primaries[device];
    return CU_OK;
}

int cuDevicePrimaryCtxRetain(cu_context *context, int device)
{
    CU_CALL();
    REQUIRE(context, CU_INVALID_VALUE);
    cu_context primary = NULL;
    TRY(primary_of(device, &primary));
    if (!primary->id)
        TRY(activate(primary));
    primary->retains++;
    *context = primary;
    return CU_OK;
}

int cuDevicePrimaryCtxRelease_v2(int device)
{
    CU_CALL();
    cu_context primary = NULL;
    TRY(primary_of(device, &primary));
    REQUIRE(primary->retains > 0, CU_INVALID_CONTEXT);
    if (--primary->retains == 0)
        deactivate(primary);
    return CU_OK;
}

int cuDevicePrimaryCtxRelease(int device)
{
    return cuDevicePrimaryCtxRelease_v2(device);
}

int cuDevicePrimaryCtxReset_v2(int device)
{
    CU_CALL();
    cu_context primary = NULL;
    TRY(primary_of(device, &primary));
    deactivate(primary);
    return CU_OK;
}

int cuDevicePrimaryCtxReset(int device)
{
    return cuDevicePrimaryCtxReset_v2(device);
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active)
{
    CU_CALL();
    REQUIRE(flags && active, CU_INVALID_VALUE);
    cu_context primary = NULL;
    TRY(primary_of(device, &primary));
    *flags = 0;
    *active = primary->id != 0;
    return CU_OK;
}

static int push(cu_context context)
{
    REQUIRE(object_is(context, OBJECT_CONTEXT), CU_INVALID_CONTEXT);
    REQUIRE(stack.depth < MAX_DEPTH, CU_OUT_OF_MEMORY);
    stack.contexts[++stack.depth] = context;
    return CU_OK;
}

int cuCtxCreate_v2(cu_context *context, unsigned flags, int device)
{
    CU_CALL();
    (void)flags;
    REQUIRE(context, CU_INVALID_VALUE);
    TRY(check_device(device));
    UNSAFE_IN_CAPTURE();
    sim_block_t overhead = 0;
    TRY(result_of(sim_block_create(device, SIM_GRANULE, OVERHEAD_BYTES, &overhead)));
    cu_context made = object_create(OBJECT_CONTEXT, sizeof(*made));
    if (made)
        made->device = device;
    if (!made || activate(made) != CU_OK) {
        sim_block_release(overhead);
        return CU_OUT_OF_MEMORY;
    }
    made->overhead = overhead;
    sim_count(DOUBLE_CONTEXTS, 1);
    *context = made;
    return push(made);
}

int cuCtxCreate_v4(cu_context *context, void *parameters, unsigned flags, int device)
{
    (void)parameters;
    return cuCtxCreate_v2(context, flags, device);
}

int cuCtxDestroy_v2(cu_context context)
{
    CU_CALL();
    REQUIRE(context, CU_INVALID_VALUE);
    REQUIRE(object_is(context, OBJECT_CONTEXT) && context->id && !context->primary,
            CU_INVALID_CONTEXT);
    UNSAFE_IN_CAPTURE();
    if (primaries[context->device])
        sim_drain(primaries[context->device], SIM_DRAIN_QUIETLY);
    deactivate(context);
    if (stack.contexts[stack.depth] == context)
        stack.depth--;
    return CU_OK;
}

static int get_current(cu_context *context)
{
    REQUIRE(sim_started(), CU_NOT_INITIALIZED);
    REQUIRE(context, CU_INVALID_VALUE);
    *context = stack.contexts[stack.depth];
    return CU_OK;
}

/* This and cuCtxGetId are on a cache's hit path, where a lock would hide its races from TSan. */
int cuCtxGetCurrent(cu_context *context)
{
    if (sim_undisturbed())
        return get_current(context);
    SIM_CALL();
    return get_current(context);
}

static int get_id(cu_context context, uint64_t *id)
{
    REQUIRE(sim_started(), CU_NOT_INITIALIZED);
    REQUIRE(id, CU_INVALID_VALUE);
    if (!context)
        context = stack.contexts[stack.depth];
    REQUIRE(context, CU_INVALID_CONTEXT);
    uint64_t value = atomic_load_explicit(&context->id, memory_order_relaxed);
    REQUIRE(value, CU_CONTEXT_IS_DESTROYED);
    *id = value;
    return CU_OK;
}

int cuCtxGetId(cu_context context, uint64_t *id)
{
    if (sim_undisturbed())
        return get_id(context, id);
    SIM_CALL();
    return get_id(context, id);
}

int cuCtxSetCurrent(cu_context context)
{
    CU_CALL();
    REQUIRE(!context || object_is(context, OBJECT_CONTEXT), CU_INVALID_CONTEXT);
    if (stack.depth > 0)
        stack.depth--;
    return context ? push(context) : CU_OK;
}

int cuCtxPushCurrent_v2(cu_context context)
{
    CU_CALL();
    REQUIRE(context, CU_INVALID_VALUE);
    return push(context);
}

int cuCtxPopCurrent_v2(cu_context *context)
{
    CU_CALL();
    REQUIRE(stack.depth > 0, CU_INVALID_CONTEXT);
    if (context)
        *context = stack.contexts[stack.depth];
    stack.depth--;
    return CU_OK;
}

int cuCtxGetDevice(int *device)
{
    CU_CALL();
    REQUIRE(device, CU_INVALID_VALUE);
    cu_context context = NULL;
    TRY(context_current(&context));
    *device = context->device;
    return CU_OK;
}

/* UCX asks for blocking copies to be complete on return, which here they always are. */
int cuCtxSetFlags(unsigned flags)
{
    CU_CALL();
    (void)flags;
    cu_context context = NULL;
    return context_current(&context);
}

int cuCtxSetLimit(int limit, size_t value)
{
    CU_CALL();
    cu_context context = NULL;
    TRY(context_current(&context));
    REQUIRE(limit >= CU_LIMIT_STACK && limit <= CU_LIMIT_HEAP, CU_INVALID_VALUE);
    if (value == 0)
        context->zeroed_limits |= 1U << limit;
    if (context->overhead && context->zeroed_limits == ALL_LIMITS)
        return result_of(sim_block_charge(context->overhead, OVERHEAD_WITHOUT_LIMITS_BYTES));
    return CU_OK;
}

int cuCtxSynchronize(void)
{
    CU_CALL();
    cu_context context = NULL;
    TRY(context_current(&context));
    REQUIRE(!sim_capture_break_domain(context), CU_STREAM_CAPTURE_UNSUPPORTED);
    sim_drain(context, SIM_DRAIN_QUIETLY);
    return sim_take_fault(context) ? CU_ILLEGAL_ADDRESS : CU_OK;
}

static int set_peer_access(cu_context peer, bool enable)
{
    cu_context context = NULL;
    TRY(context_current(&context));
    REQUIRE(object_is(peer, OBJECT_CONTEXT), CU_INVALID_CONTEXT);
    TRY(check_context(peer));
    if (enable)
        REQUIRE(peer->device != context->device &&
                    sim_has_path(sim_device_physical(context->device),
                                 sim_device_physical(peer->device)),
                CU_PEER_ACCESS_UNSUPPORTED);
    if (sim_peer_set(context->device, peer->device, enable) != enable)
        return CU_OK;
    return enable ? CU_PEER_ACCESS_ALREADY_ENABLED : CU_PEER_ACCESS_NOT_ENABLED;
}

int cuCtxEnablePeerAccess(cu_context peer, unsigned flags)
{
    CU_CALL();
    REQUIRE(flags == 0, CU_INVALID_VALUE);
    return set_peer_access(peer, true);
}

int cuCtxDisablePeerAccess(cu_context peer)
{
    CU_CALL();
    return set_peer_access(peer, false);
}
