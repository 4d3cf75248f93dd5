/* What the public calls have in common. */
#ifndef IPCCACHE_API_H
#define IPCCACHE_API_H

#include "base/error.h"
#include "base/process.h"
#include "runtime/runtime.h"

/* API_CALL(expression) is the body of a public call past its hit. It names the call in a failure.
 */
#define API_CALL(expression) API_CALL_AS(__func__, expression)
#define API_CALL_AS(call, expression)                                                              \
    struct process_call frame_ = api_enter();                                                      \
    return api_leave(frame_, call, expression)

struct process_call api_enter(void);
ipccache_status_t api_leave(struct process_call frame, const char *call, ipccache_status_t status);

/* ipc_handle_open of that vendor's handle, on behalf of `caller`. No pointer is NULL. */
ipccache_status_t api_open_on_gpu(void **ptr, const void *handle, const struct backend *gpu,
                                  enum import_caller caller);

ipccache_status_t api_null(const char *argument);
/* Refuses NULL, and a range that wraps round the address space. */
ipccache_status_t api_check_range(const char *argument, const void *ptr, size_t size);
/* The same for `ptr`, and also refuses an empty range. */
ipccache_status_t api_check_bytes(const void *ptr, size_t size);
/* That check, and all that has to be started before the range is exported. */
ipccache_status_t api_begin_export(const void *ptr, size_t size);
/* Copies a struct that may grow: as much as the caller's has, and zeros past what ours has. */
ipccache_status_t api_give(void *theirs, size_t their_size, const void *ours, size_t our_size);

#endif
