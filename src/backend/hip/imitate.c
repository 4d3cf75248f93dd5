/* What HIP's own open and close do besides mapping, for calls that stand in for them. */
#include "backend/hip/imitate.h"

#include "backend/hip/runtime.h"

#include <string.h>
#include <unistd.h>

bool hip_open_allowed(const unsigned char *bytes, unsigned flags)
{
    struct hip_handle handle;
    memcpy(&handle, bytes, sizeof(handle));
    return flags == HIP_OPEN_FLAGS(hip.version) && !(hip_at_least(5, 6) && handle.pid == getpid());
}

void *hip_close_base(void *ptr)
{
    struct hip_scope scope = hip_enter();
    void *base = NULL;
    size_t size;
    bool found = hip_buffer_id(ptr) && hip.hipMemGetAddressRange(&base, &size, ptr) == HIP_OK;
    hip_leave(&scope);
    return found ? base : NULL;
}

void hip_close_wait(int device)
{
    struct hip_scope scope = hip_enter_device(IPCCACHE_CURRENT_DEVICE);
    (void)hip.hipStreamSynchronize(NULL);
    hip_leave(&scope);
    if (!hip_at_least(6, 2))
        return;

    scope = hip_enter_device(device);
    if (!hip_wait_quietly())
        (void)hip.hipDeviceSynchronize();
    hip_leave(&scope);
}
