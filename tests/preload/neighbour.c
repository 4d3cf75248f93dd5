/* Another tool in the process: it wraps functions, and finds the next definition with dlsym. */
#include "vendors.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Stored before it is returned, since after a tail call dlsym would see the caller's address. */
void *neighbour_dlsym(void *library, const char *name)
{
    void *volatile found = dlsym(library, name);
    return found;
}

pid_t getppid(void)
{
    return -((pid_t(*)(void))dlsym(RTLD_NEXT, "getppid"))();
}

static int opens;

int cuIpcOpenMemHandle(CUdeviceptr *ptr, CUipcMemHandle handle, unsigned flags)
{
    /* Some tools ask the driver itself, and are then handed the preload library's wrapper. */
    void *library = getenv("NEIGHBOUR_ASKS_DRIVER") ? dlopen("libcuda.so.1", RTLD_NOW) : RTLD_NEXT;
    int (*next)(CUdeviceptr *, CUipcMemHandle, unsigned) = dlsym(library, "cuIpcOpenMemHandle_v2");
    opens++;
    return next(ptr, handle, flags);
}

__attribute__((destructor)) static void report(void)
{
    if (opens)
        fprintf(stderr, "the neighbour saw %d opens\n", opens);
}
