/* The program's HIP runtime, and calling it without disturbing the calling thread's state. */
#ifndef IPCCACHE_BACKEND_HIP_RUNTIME_H
#define IPCCACHE_BACKEND_HIP_RUNTIME_H

#include "backend/backend.h"
#include "backend/hip/abi.h"
#include "backend/rocr/rocr.h"

extern const struct backend backend_hip;

/* Fixed once hip_probe() has succeeded. */
extern struct hip_runtime {
    HIP_FUNCTIONS(HIP_FUNCTION_POINTER)
    ROCR_VMM_FUNCTIONS(HIP_FUNCTION_POINTER)
    const char *(*hipGetErrorName)(int);
    int version;
    int device_count;
    bool waits_hold_launches; /* a guess from the environment, which HIP read when it started */
    struct rocr rocr;
} hip;

/* Unless this is 0, a thread that waits for a stream in 7.2 holds up launches into that stream. */
#define HIP_WAIT_VARIABLE "DEBUG_CLR_BATCH_CPU_SYNC_SIZE"

static inline bool hip_at_least(int major, int minor)
{
    return hip.version >= HIP_RELEASE(major, minor);
}

/* The releases whose undocumented behaviour has been tested. Later ones get only documented calls.
 */
static inline bool hip_is_known(void)
{
    return !hip_at_least(7, 3);
}

/* Every call into HIP lies between hip_enter() or hip_enter_device(), and hip_leave(), which
 * restores the thread's state. Scopes nest. */
struct hip_scope {
    int last_error;
    int device;       /* to go back to, or -1 */
    int capture_mode; /* likewise */
    int code;         /* not HIP_OK if the device could not be made current */
};

/* Enough for queries. */
struct hip_scope hip_enter(void);
/* Also makes `device` current, and relaxes the thread so that no call breaks a graph capture. */
struct hip_scope hip_enter_device(int device);
ipccache_status_t hip_check_scope(const struct hip_scope *scope);
void hip_leave(const struct hip_scope *scope);
/* A kind's close(): calls `unmap`, which may wait for the GPU, with the context's device current.
 */
enum backend_closure hip_close(const struct backend_context *ctx, struct backend_mapping *mapping,
                               bool background,
                               enum backend_closure (*unmap)(struct backend_mapping *mapping));

/* The id of the allocation or chunk at ptr, or 0. */
uint32_t hip_buffer_id(const void *ptr);
/* The same, but BACKEND_ID_UNKNOWN if HIP cannot say. */
uint64_t hip_buffer_id_or_unknown(const void *ptr);
int hip_current_device(void);

/* A query gives one of these codes for what does not exist. With any other it has failed to say:
 * from 7.0, every call gives the code of an earlier GPU fault. */
static inline bool hip_cannot_say(int code)
{
    return code != HIP_OK && code != HIP_INVALID_VALUE && code != HIP_INVALID_POINTER &&
           code != HIP_NOT_FOUND;
}
/* Fails only if it cannot say. */
ipccache_status_t hip_check_query(const char *call, int code);
int hip_ask_buffer_id(const void *ptr, uint32_t *id);
/* Whether the address is known not to hold that id any more; false for the id 0. */
bool hip_is_gone(const void *ptr, uint64_t id);

/* STALE if its address no longer holds it. */
ipccache_status_t hip_check_allocated(const struct backend_memory *memory);
/* What ROCr knows of ptr; the type is 0 if nothing. Needs no scope. */
struct rocr_pointer_info hip_rocr_info(const void *ptr);
/* Waits for all streams of the current device, and holds up none. False if the device is full. */
bool hip_wait_quietly(void);

/* SUCCESS for HIP_OK; else sets the error, and picks the status. */
ipccache_status_t hip_check(const char *call, int code);
/* The same after a call that may have waited for the GPU, with no lock held. */
static inline ipccache_status_t hip_check_wait(const char *call, int code)
{
    gate_halt_if_outlived();
    return hip_check(call, code);
}

#endif
