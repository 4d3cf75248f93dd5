/* The program's HIP runtime, and calling it without disturbing the calling thread's state. */
#ifndef IPCCACHE_BACKEND_HIP_RUNTIME_H
#define IPCCACHE_BACKEND_HIP_RUNTIME_H

#include "backend/backend.h"
#include "backend/hip/abi.h"

/* Fixed once hip_probe() has succeeded. */
extern struct hip_runtime {
    HIP_FUNCTIONS(HIP_FUNCTION_POINTER)
    ROCR_FUNCTIONS(HIP_FUNCTION_POINTER)
    ROCR_VMM_FUNCTIONS(HIP_FUNCTION_POINTER)
    const char *(*hipGetErrorName)(int);
    int version;
    int device_count;
} hip;

/* The words of a mapping's state. */
enum {
    HIP_STATE_ID,     /* the buffer id at its base */
    HIP_STATE_OFFSET, /* its struct hip_offset, or 0 */
};

ipccache_status_t hip_probe(void);
void hip_runtime_after_fork(void);

static inline bool hip_at_least(int major, int minor)
{
    return hip.version >= HIP_RELEASE(major, minor);
}

/* Every call into HIP lies between one of the two ways in, and hip_leave(). They nest. */
struct hip_visit {
    int last_error;
    int device;       /* to go back to, or -1 */
    int capture_mode; /* likewise */
    int code;         /* not HIP_OK if the device could not be made current */
};

/* Enough for queries. */
struct hip_visit hip_enter(void);
/* Also makes `device` current, and relaxes the thread so that no call breaks a graph capture. */
struct hip_visit hip_enter_device(int device);
ipccache_status_t hip_arrived(const struct hip_visit *visit);
void hip_leave(const struct hip_visit *visit);

/* The id of the allocation or chunk at ptr, or 0. */
uint32_t hip_buffer_id(const void *ptr);
int hip_current_device(void);

/* A query fails for what does not exist. With these codes it has only failed to say. */
static inline bool hip_cannot_say(int code)
{
    return code == HIP_OUT_OF_MEMORY || code == HIP_UNKNOWN;
}
/* Fails only for those. */
ipccache_status_t hip_check_query(const char *call, int code);
int hip_ask_buffer_id(const void *ptr, uint32_t *id);
/* Whether the address is known not to hold that id any more; false for the id 0. */
bool hip_is_gone(const void *ptr, uint64_t id);

/* Sets the error for a failed call, and picks the status. */
ipccache_status_t hip_failed(const char *call, int code);

#endif
