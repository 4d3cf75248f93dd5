/* A stand-in for the CUDA runtime, which reaches the driver as the real one does: it gets
 * cuGetProcAddress_v2 by dlsym, asks that for itself, and then for everything else. Like the real
 * one it starts on first use and keeps a last error. */
#include "vendors.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>

typedef int (*look_up_fn)(const char *symbol, void **found, int version, uint64_t flags, int *why);

static look_up_fn look_up;
static _Thread_local int last_error;

static void *find(const char *symbol, int version)
{
    void *found;
    int why;
    if (look_up(symbol, &found, version, 0, &why) != 0 || !found)
        abort();
    return found;
}

/* `name` is a macro for the newest form, which gives the type; the string is the plain name. */
#define DRIVER(name, version) ((__typeof__(&(name)))find(#name, version))

static void load_driver(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    look_up = driver ? (look_up_fn)dlsym(driver, "cuGetProcAddress_v2") : NULL;
    if (!look_up)
        abort();
    look_up = (look_up_fn)find("cuGetProcAddress", 12000);
    (void)DRIVER(cuInit, 2000)(0);
}

static void start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_driver);
    void *context = NULL;
    if (DRIVER(cuCtxGetCurrent, 4000)(&context) == 0 && !context &&
        DRIVER(cuDevicePrimaryCtxRetain, 7000)(&context, 0) == 0)
        (void)DRIVER(cuCtxSetCurrent, 4000)(context);
}

static int finish(int code)
{
    if (code != 0)
        last_error = code;
    return code;
}

int cudaGetLastError(void)
{
    int code = last_error;
    last_error = 0;
    return code;
}

int cudaMalloc(void **ptr, size_t size)
{
    start();
    return finish(DRIVER(cuMemAlloc, 3020)(ptr, size));
}

int cudaFree(void *ptr)
{
    start();
    return finish(DRIVER(cuMemFree, 3020)(ptr));
}

int cudaDeviceReset(void)
{
    start();
    return finish(DRIVER(cuDevicePrimaryCtxReset, 11000)(0));
}

int cudaIpcGetMemHandle(CUipcMemHandle *handle, void *ptr)
{
    start();
    return finish(DRIVER(cuIpcGetMemHandle, 4010)(handle, ptr));
}

int cudaIpcOpenMemHandle(void **ptr, CUipcMemHandle handle, unsigned flags)
{
    start();
    return finish(DRIVER(cuIpcOpenMemHandle, 11000)(ptr, handle, flags));
}

int cudaIpcCloseMemHandle(void *ptr)
{
    start();
    return finish(DRIVER(cuIpcCloseMemHandle, 4010)(ptr));
}
