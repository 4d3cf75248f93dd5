/* A library that wraps the free of both the CUDA runtime and the driver, as MPICH 4.2 does, under
 * one lock. With PROGRAM, the program that is linked with it: the runtime's free must not come back
 * to the library as the driver's. */
#include "vendors.h"

#include <dlfcn.h>
#include <stdio.h>

#ifdef PROGRAM
int main(void)
{
    void *ptr;
    return cudaMalloc(&ptr, 4096) || cudaFree(ptr) || cuMemAlloc(&ptr, 4096) || cuMemFree(ptr);
}
#else
static int free_locked(const char *name, void *ptr)
{
    static int locked;
    if (locked++)
        return puts("it would deadlock");
    printf("saw %s\n", name);
    int code = ((int (*)(void *))dlsym(RTLD_NEXT, name))(ptr);
    locked = 0;
    return code;
}

int cudaFree(void *ptr)
{
    return free_locked("cudaFree", ptr);
}

int cuMemFree(CUdeviceptr ptr)
{
    return free_locked("cuMemFree_v2", ptr);
}
#endif
