/* The current and the primary contexts. A reset keeps a context's address and changes its id, so
 * the id is the token. */
#include "backend/cuda/internal.h"
#include "base/error.h"
#include "base/fork.h"

#include <stdatomic.h>

static struct primary {
    _Atomic(CUcontext) context; /* once it has been seen */
    atomic_bool
        retained; /* by us, until exit: else the program's release would unmap memory in use */
} primaries[BACKEND_MAX_DEVICES];
FORK_ZEROES(primaries);

CUresult cuda_ask_token(CUcontext context, uint64_t *token)
{
    /* An id of 0 is not ruled out, and the token 0 means none. */
    unsigned long long id;
    CUresult result = cuda.cuCtxGetId(context, &id);
    *token = result == CUDA_SUCCESS ? id + 1 : 0;
    return result;
}

static uint64_t context_token(CUcontext context)
{
    uint64_t token;
    (void)cuda_ask_token(context, &token);
    return token;
}

uint64_t cuda_current(void)
{
    return context_token(NULL);
}

bool cuda_context_lost(const struct backend_context *ctx)
{
    uint64_t token;
    CUresult result = cuda_ask_token(ctx->handle, &token);
    return result == CUDA_SUCCESS ? token != ctx->token : !cuda_cannot_say(result);
}

/* Retaining also starts the context, or starts it again after a reset. */
static CUresult primary_retain(int device, bool keep)
{
    struct primary *primary = &primaries[device];
    struct cuda_scope scope;
    CUcontext context;
    cuda_relax(&scope);
    CUresult result = cuda.cuDevicePrimaryCtxRetain(&context, device);
    if (result == CUDA_SUCCESS) {
        atomic_store(&primary->context, context);
        if (!keep || atomic_exchange(&primary->retained, true))
            (void)cuda.cuDevicePrimaryCtxRelease(device);
    }
    cuda_leave(&scope);
    return result;
}

static ipccache_status_t primary_context(int device, struct backend_context *ctx)
{
    struct primary *primary = &primaries[device];
    uint64_t token =
        atomic_load(&primary->retained) ? context_token(atomic_load(&primary->context)) : 0;
    if (token == 0) {
        CUresult result = primary_retain(device, true);
        if (result != CUDA_SUCCESS)
            return cuda_check(result, "cuDevicePrimaryCtxRetain");
        result = cuda_ask_token(atomic_load(&primary->context), &token);
        if (result != CUDA_SUCCESS)
            return cuda_check(result, "cuCtxGetId");
    }
    *ctx = (struct backend_context){device, atomic_load(&primary->context), token};
    return IPCCACHE_SUCCESS;
}

/* A context that has been reset no longer says which device it is for, so learn that in time. */
void cuda_primary_learn(int device)
{
    unsigned flags;
    int active = 0;
    if (device < BACKEND_MAX_DEVICES && !atomic_load(&primaries[device].context) &&
        cuda.cuDevicePrimaryCtxGetState(device, &flags, &active) == CUDA_SUCCESS && active)
        (void)primary_retain(device, false);
}

static ipccache_status_t current_context(struct backend_context *ctx)
{
    CUcontext context = NULL;
    CUresult result = cuda.cuCtxGetCurrent(&context);
    if (result != CUDA_SUCCESS)
        return cuda_check(result, "cuCtxGetCurrent");
    if (!context)
        return error_driver(IPCCACHE_ERR_NO_BACKEND, CUDA_ERROR_INVALID_CONTEXT,
                            "the thread has no current context; call cudaSetDevice or "
                            "cuCtxSetCurrent first, or name a device");

    uint64_t token;
    result = cuda_ask_token(context, &token);
    if (result != CUDA_SUCCESS) {
        /* After cudaDeviceReset the runtime's next call would start the context again. */
        for (int device = 0; device < cuda_device_count(); device++)
            if (atomic_load(&primaries[device].context) == context)
                return primary_context(device, ctx);
        return cuda_check(result, "cuCtxGetId");
    }
    CUdevice device;
    result = cuda.cuCtxGetDevice(&device);
    if (result != CUDA_SUCCESS)
        return cuda_check(result, "cuCtxGetDevice");
    if (device >= cuda_device_count())
        return error_set(IPCCACHE_ERR_UNSUPPORTED, "only the first %d devices can be used",
                         BACKEND_MAX_DEVICES);
    cuda_primary_learn(device);
    *ctx = (struct backend_context){device, context, token};
    return IPCCACHE_SUCCESS;
}

ipccache_status_t cuda_get_context(int device, struct backend_context *ctx)
{
    if (device == IPCCACHE_CURRENT_DEVICE)
        return current_context(ctx);
    if (device < 0 || device >= cuda_device_count())
        return error_set(IPCCACHE_ERR_INVALID, "there is no CUDA device %d; this process sees %d",
                         device, cuda_device_count());
    return primary_context(device, ctx);
}

CUcontext cuda_primary_if_running(int device)
{
    CUcontext context =
        device < BACKEND_MAX_DEVICES ? atomic_load(&primaries[device].context) : NULL;
    return context && context_token(context) ? context : NULL;
}

bool cuda_is_primary(const struct backend_context *ctx)
{
    return ctx->handle == atomic_load(&primaries[ctx->device].context);
}

bool cuda_free_bytes(const struct backend_context *ctx, size_t *bytes)
{
    struct cuda_scope scope;
    if (cuda_enter(&scope, ctx ? ctx->handle : NULL) != CUDA_SUCCESS)
        return false;
    size_t total;
    CUresult result = cuda.cuMemGetInfo(bytes, &total);
    cuda_leave(&scope);
    return result == CUDA_SUCCESS;
}
