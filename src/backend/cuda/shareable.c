/* What VMM chunks and pools have in common: they travel as an fd or else as a fabric handle, and
 * each device needs its access granted. */
#include "backend/cuda/internal.h"
#include "base/error.h"
#include "base/fd.h"

#include <errno.h>
#include <fcntl.h>

_Static_assert(sizeof(CUmemFabricHandle) <= BACKEND_PART_DATA, "a part holds a fabric handle");

ipccache_status_t cuda_export_part(cuda_export_fn *exporter, const char *call, const void *object,
                                   uint64_t handle_types, struct backend_part *part)
{
    part->fd = -1;
    if (!(handle_types & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR))
        return cuda_check(exporter(part->data, object, CU_MEM_HANDLE_TYPE_FABRIC), call);

    int fd = -1;
    fd_begin(FORK_SLOW);
    CUresult result = exporter(&fd, object, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    /* The driver leaves a pool's fd open across exec. */
    if (result == CUDA_SUCCESS)
        (void)fcntl(fd, F_SETFD, FD_CLOEXEC);
    part->fd = fd_end(result == CUDA_SUCCESS ? fd : -1);
    if (part->fd >= 0)
        return IPCCACHE_SUCCESS;
    if (result == CUDA_SUCCESS)
        return error_system(errno, "%s", call);
    return fd_room(1) == 0 ? error_system(EMFILE, "%s", call) : cuda_check(result, call);
}

void *cuda_part_handle(const struct backend_part *part)
{
    return part->fd >= 0 ? (void *)(intptr_t)part->fd : (void *)part->data;
}

CUmemAllocationHandleType cuda_part_type(const struct backend_part *part)
{
    return part->fd >= 0 ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : CU_MEM_HANDLE_TYPE_FABRIC;
}

CUmemAccessDesc cuda_access(int device, bool enable)
{
    return (CUmemAccessDesc){
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device},
        .flags = enable ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_NONE,
    };
}
