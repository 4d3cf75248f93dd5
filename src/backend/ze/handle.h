/* The 64 bytes of a Level Zero handle: reading them, signing ours, and aiming one at a local fd.
 *
 * Intel's driver puts a dma-buf's number in the exporter there. Those bytes recur for other memory
 * and in other processes, so ours also carry a signature that names the allocation, in bytes that
 * the driver does not read. */
#ifndef IPCCACHE_BACKEND_ZE_HANDLE_H
#define IPCCACHE_BACKEND_ZE_HANDLE_H

#include "backend/backend.h"
#include "backend/ze/types.h"

enum ze_format {
    ZE_FORMAT_UNKNOWN,
    ZE_FORMAT_PLAIN,        /* the program has to carry the fd to the importer */
    ZE_FORMAT_OPAQUE,       /* has the exporter's pid, so that the importer can fetch the fd */
    ZE_FORMAT_OPAQUE_TWICE, /* the same, with a second copy of the fd */
};

enum {
    ZE_HANDLE_POISON = 0xa5
};

extern const uint64_t ze_handle_mask[BACKEND_HANDLE_WORDS];

/* From a handle of unpooled device memory that the driver wrote over ZE_HANDLE_POISON. */
enum ze_format ze_handle_format(const ze_ipc_mem_handle_t *handle);

int ze_handle_fd(const void *handle);
int ze_handle_pid(const void *handle);
/* Of the allocation within the fd's buffer, which small allocations may share. */
uint64_t ze_handle_offset(const void *handle);

/* UNSUPPORTED unless the driver's handle, written over zeros, is one of ordinary device memory. */
ipccache_status_t ze_handle_sign(unsigned char *handle, enum ze_format format, uint64_t signature);
bool ze_handle_is_signed(const unsigned char *handle);
/* Whether an unsigned handle can be opened by a driver whose own handles have this format. */
ipccache_status_t ze_handle_check_foreign(const unsigned char *handle, enum ze_format format);

/* A handle that makes a driver of any format map the whole buffer behind the local `fd`. */
ze_ipc_mem_handle_t ze_handle_for_fd(const unsigned char *handle, int fd);

#endif
