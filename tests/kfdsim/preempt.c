/* KFDSIM_PREEMPT: as if a thread lost its CPU for a millisecond just after ROCr has given addresses
 * up. hipIpcCloseMemHandle of 6.2 to 6.4, and hipMemAddressFree, forget them only after that. */
#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

/* A function that takes no size ignores it. */
static int call_and_pause(const char *name, void *ptr, size_t size)
{
    /* Not RTLD_NEXT, which does not see a ROCr that was loaded with RTLD_LOCAL. */
    void *rocr = dlopen("libhsa-runtime64.so.1", RTLD_LAZY | RTLD_NOLOAD);
    int (*function)(void *, size_t) = rocr ? (int (*)(void *, size_t))dlsym(rocr, name) : NULL;
    if (!function)
        abort();
    int status = function(ptr, size);
    dlclose(rocr);
    usleep(1000);
    return status;
}

int hsa_amd_ipc_memory_detach(void *ptr)
{
    return call_and_pause(__func__, ptr, 0);
}

int hsa_amd_vmem_address_free(void *ptr, size_t size)
{
    return call_and_pause(__func__, ptr, size);
}
