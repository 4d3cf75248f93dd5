/* Calling the CUDA driver: its functions, its errors, and the thread state that a call needs. */
#ifndef IPCCACHE_BACKEND_CUDA_DRIVER_H
#define IPCCACHE_BACKEND_CUDA_DRIVER_H

#include "backend/backend.h"
#include "backend/cuda/bind.h"

/* Fixed once cuda_probe() has succeeded. */
extern struct cuda_driver cuda;

ipccache_status_t cuda_probe(void);
int cuda_device_count(void);
ipccache_status_t cuda_device_uuid(int device, unsigned char uuid[BACKEND_UUID_SIZE]);
/* The ordinal that this process has for a device; -1 if it cannot see it. */
int cuda_device_of(const unsigned char *uuid);

/* SUCCESS; else sets the error, with the cause and remedy that the code usually has. */
ipccache_status_t cuda_check(CUresult result, const char *call);
/* The same for a step of opening a mapping: names the devices if it is they that do not fit, and
 * says what might cure the failure. */
ipccache_status_t cuda_check_open(CUresult result, const char *call,
                                  const struct backend_request *request,
                                  enum backend_refusal *refusal);
/* The same for giving a device access to memory. */
ipccache_status_t cuda_check_access(CUresult result, const char *call, int device);
/* Whether a call failed for a cause that may be gone by the next try. */
static inline bool cuda_may_pass(CUresult result)
{
    return result == CUDA_ERROR_OUT_OF_MEMORY || result == CUDA_ERROR_OPERATING_SYSTEM ||
           result == CUDA_ERROR_UNKNOWN;
}
/* Whether it is the code of a GPU fault, which later calls give too, having done nothing. */
bool cuda_is_sticky(CUresult result);
/* A query fails for what does not exist. With these codes it has only failed to say. */
static inline bool cuda_cannot_say(CUresult result)
{
    return result != CUDA_SUCCESS && (cuda_may_pass(result) || cuda_is_sticky(result));
}
/* For a call whose failure nobody can be told of. */
void cuda_log_failure(CUresult result, const char *call);
const char *cuda_result_name(CUresult result);

/* Between enter and leave the thread's calls cannot break a graph capture, and `context` is
 * current unless it is NULL. If entering fails there is nothing to leave. */
struct cuda_scope {
    CUstreamCaptureMode mode;
    bool pushed;
};
CUresult cuda_enter(struct cuda_scope *scope, CUcontext context);
/* The same with no context, which cannot fail. */
static inline void cuda_relax(struct cuda_scope *scope)
{
    (void)cuda_enter(scope, NULL);
}
/* The same with the context of a mapping. Sets the error if it fails. */
static inline ipccache_status_t cuda_enter_context(struct cuda_scope *scope,
                                                   const struct backend_context *ctx)
{
    return cuda_check(cuda_enter(scope, ctx->handle), "cuCtxPushCurrent");
}
void cuda_leave(struct cuda_scope *scope);

static inline CUdeviceptr cuda_address(const void *ptr)
{
    return (uintptr_t)ptr;
}

static inline char *cuda_pointer(CUdeviceptr address)
{
    return (char *)(uintptr_t)address;
}

#endif
