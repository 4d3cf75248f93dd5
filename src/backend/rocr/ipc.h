/* Opening one of ROCr's IPC handles in either mode, through HIP or through ROCr itself. */
#ifndef IPCCACHE_BACKEND_ROCR_IPC_H
#define IPCCACHE_BACKEND_ROCR_IPC_H

#include "backend/rocr/dmabuf.h"

/* ROCr's bytes and the size. What HIP puts after them differs between views, or may be anything. */
extern const uint64_t rocr_ipc_mask[BACKEND_HANDLE_WORDS];

/* UNSUPPORTED, naming the variable, for a handle of a mode that this ROCr does not have. */
ipccache_status_t rocr_ipc_inspect(const struct rocr *rocr, enum rocr_mode mode,
                                   struct backend_traits *traits);
enum backend_idling rocr_ipc_idling(const struct rocr *rocr, enum rocr_mode mode);

/* SUCCESS if it came as far as import->attach, which gave import->code. */
ipccache_status_t rocr_ipc_open(struct rocr_import *import, enum backend_refusal *refusal);
/* After import->refused: the cause, if it lies in the modes or with the owner. Else SUCCESS. */
ipccache_status_t rocr_ipc_blame(const struct rocr_import *import);
/* The error for a handle that has this process's pid. */
ipccache_status_t rocr_ipc_refuse_own_pid(const struct backend_request *request, int code);
bool rocr_ipc_owned_elsewhere(const struct backend_request *request);
/* Sets the error for the close of an import that was `leaked`. */
enum backend_closure rocr_ipc_report_leak(void);

#endif
