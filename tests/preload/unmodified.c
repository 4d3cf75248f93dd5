/* A whole program, linked to the CUDA driver alone, that opens its child's handle 1,000 times.
 * With any argument it only starts the driver. */
#include "vendors.h"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    (void)argv;
    if (argc > 1)
        return cuInit(0);

    int link[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, link) != 0)
        return 1;
    pid_t owner = fork();
    close(link[owner != 0]);

    void *context;
    CUdeviceptr ptr;
    CUipcMemHandle handle;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context))
        return 2;
    if (owner == 0)
        return cuMemAlloc(&ptr, 2 << 20) || cuIpcGetMemHandle(&handle, ptr) ||
               write(link[1], &handle, sizeof(handle)) < 0 || read(link[1], &handle, 1) != 0 ||
               cuMemFree(ptr);

    if (read(link[0], &handle, sizeof(handle)) != sizeof(handle))
        return 3;
    for (int i = 0; i < 1000; i++) {
        if (cuIpcOpenMemHandle(&ptr, handle, 1) || cuIpcCloseMemHandle(ptr))
            return 4;
    }
    int status;
    close(link[0]);
    return waitpid(owner, &status, 0) != owner || status != 0;
}
