/* KFDSIM_PREEMPT: as if the closing thread lost its CPU for a millisecond just after ROCr has
 * unmapped an import. hipIpcCloseMemHandle of 6.2 and 6.3 forgets the address only after that. */
#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

int hsa_amd_ipc_memory_detach(void *ptr)
{
    /* Not RTLD_NEXT, which does not see a ROCr that was loaded with RTLD_LOCAL. */
    void *rocr = dlopen("libhsa-runtime64.so.1", RTLD_LAZY | RTLD_NOLOAD);
    int (*detach)(void *) = rocr ? (int (*)(void *))dlsym(rocr, __func__) : NULL;
    if (!detach)
        abort();
    int status = detach(ptr);
    dlclose(rocr);
    usleep(1000);
    return status;
}
