/* The driver's open and close, made safe for the driver that gives one buffer one address. */
#ifndef IPCCACHE_BACKEND_ZE_IMPORTS_H
#define IPCCACHE_BACKEND_ZE_IMPORTS_H

#include "backend/ze/context.h"

/* `inode` is that of the handle's fd, and the same in both calls. */
ze_result_t ze_import(const struct ze_device *device, ze_ipc_mem_handle_t handle, ino_t inode,
                      void **buffer);
ze_result_t ze_unimport(const struct ze_device *device, void *buffer, ino_t inode);

#endif
