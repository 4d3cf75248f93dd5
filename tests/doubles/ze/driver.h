/* A double of Intel's Level Zero driver, for the real loader. ../README.md has its settings. */
#ifndef DOUBLE_ZE_DRIVER_H
#define DOUBLE_ZE_DRIVER_H

#include "sim.h"

#include <level_zero/ze_api.h>

/* The first release with each behaviour. */
enum release {
    RELEASE_ONE_FD = 2249, /* before: an fd per get, and one address for all opens of a buffer */
    RELEASE_TYPED = 2305,
    RELEASE_PUT = 2317,
    RELEASE_FREE_CLOSES = 2322,
    RELEASE_OFFSET = 2422,
    RELEASE_NOT_FOUND = 2601,
    RELEASE_OPAQUE = 2609,
    RELEASE_COMPRESSED = 2614,
    RELEASE_FD_TWICE = 2618,
    RELEASE_UNKNOWN = 9999, /* no real one: a handle of 64 bytes that mean something else */
};

/* Read by zeInit. */
extern struct behaviour {
    long release, first_fd;
    bool pools, stale_fds, tiles, reuse, free_callback;
} behaviour;

struct _ze_device_handle_t {
    int ordinal;
    int tile; /* from 1; 0 for a root device */
};

struct _ze_context_handle_t {
    bool alive;
    unsigned devices; /* one bit for each ordinal */
    long children;    /* command lists and event pools */
};

/* Both count a violation when they give false: the real driver would crash or corrupt memory. */
bool context_valid(ze_context_handle_t context);
bool context_has(ze_context_handle_t context, ze_device_handle_t device);
bool device_reaches(ze_device_handle_t device, sim_block_t block);

/* Frees all that is in a context. */
void memory_destroy(ze_context_handle_t context);
/* What a free does to the buffer's fd. `last`: no allocation is left in the buffer. */
void export_freed(sim_block_t block, bool last);

/* Later than the oldest header that this builds with. */
ze_result_t zeMemPutIpcHandle(ze_context_handle_t hContext, ze_ipc_mem_handle_t handle);
ze_result_t zeMemGetIpcHandleFromFileDescriptorExp(ze_context_handle_t hContext, uint64_t handle,
                                                   ze_ipc_mem_handle_t *pIpcHandle);
ze_result_t zeMemGetFileDescriptorFromIpcHandleExp(ze_context_handle_t hContext,
                                                   ze_ipc_mem_handle_t ipcHandle,
                                                   uint64_t *pHandle);
ze_result_t zeCommandListGetContextHandle(ze_command_list_handle_t hCommandList,
                                          ze_context_handle_t *phContext);
ze_result_t zeCommandListIsImmediate(ze_command_list_handle_t hCommandList,
                                     ze_bool_t *pIsImmediate);

/* Intel's extension, with the layout of its header. */
struct free_callback {
    ze_structure_type_t stype;
    const void *pNext;
    void (*pfnCallback)(void *pUserData);
    void *pUserData;
};
ze_result_t zexMemFreeRegisterCallbackExt(ze_context_handle_t hContext,
                                          const struct free_callback *desc, void *ptr);

/* SIM_CALL() for a function that takes a context. */
#define CONTEXT_CALL(context)                                                                      \
    SIM_CALL();                                                                                    \
    if (!context_valid(context))                                                                   \
    return ZE_RESULT_ERROR_INVALID_NULL_HANDLE

#endif
