/* The helper context, from which a background close holds up no launch. */
#include "backend/cuda/helper.h"

#include "backend/cuda/internal.h"
#include "base/fork.h"
#include "base/gate.h"
#include "base/log.h"

/* Even at its largest, a helper must leave as much memory free as it takes. */
#define ROOM_NEEDED ((size_t)1046 << 20)

/* Each belongs to its device's closing thread. */
static struct helper {
    CUcontext context;
    CUresult refusal; /* why there is none; SUCCESS if the driver was not asked */
} helpers[BACKEND_MAX_DEVICES];
FORK_ZEROES(helpers);

/* It runs no kernel, and without these it needs half the memory. */
static void shrink_current_context(void)
{
    static const CUlimit limits[] = {CU_LIMIT_STACK_SIZE, CU_LIMIT_PRINTF_FIFO_SIZE,
                                     CU_LIMIT_MALLOC_HEAP_SIZE};
    for (size_t i = 0; i < sizeof(limits) / sizeof(*limits); i++) {
        (void)cuda.cuCtxSetLimit(limits[i], 0);
        gate_halt_if_outlived();
    }
}

enum backend_helper cuda_helper_create(const struct backend_context *ctx)
{
    struct helper *helper = &helpers[ctx->device];
    *helper = (struct helper){NULL, CUDA_SUCCESS};
    if (cuda_context_lost(ctx))
        return BACKEND_HELPER_NEEDLESS;
    size_t free_bytes;
    if (cuda_free_bytes(ctx, &free_bytes) && free_bytes < ROOM_NEEDED)
        return BACKEND_HELPER_NO_ROOM;

    struct cuda_scope scope;
    CUcontext context;
    cuda_relax(&scope);
    helper->refusal = cuda.cuCtxCreate(&context, 0, ctx->device);
    gate_halt_if_outlived();
    if (helper->refusal == CUDA_SUCCESS) {
        helper->context = context;
        shrink_current_context();
        (void)cuda.cuCtxPopCurrent(&context);
    }
    cuda_leave(&scope);
    return helper->context ? BACKEND_HELPER_MADE : BACKEND_HELPER_NO_ROOM;
}

void cuda_helper_destroy(int device)
{
    struct cuda_scope scope;
    cuda_relax(&scope);
    CUresult result = cuda.cuCtxDestroy(helpers[device].context);
    gate_halt_if_outlived();
    cuda_log_failure(result, "cuCtxDestroy");
    helpers[device].context = NULL;
    cuda_leave(&scope);
}

CUcontext cuda_helper(int device)
{
    const struct helper *helper = &helpers[device];
    if (!helper->context)
        log_warn_once("device %d cannot have a helper context (%s%s), so closing a mapping may "
                      "hold up launches as cudaFree does; IPCCACHE_CLOSE=manual keeps closes "
                      "inside the program's own calls",
                      device, helper->refusal ? "cuCtxCreate gave " : "it is nearly full",
                      helper->refusal ? cuda_result_name(helper->refusal) : "");
    return helper->context;
}
