/* One mapping made by hipIpcOpenMemHandle, from its open to its close. */
#ifndef IPCCACHE_BACKEND_HIP_IMPORT_H
#define IPCCACHE_BACKEND_HIP_IMPORT_H

#include "backend/backend.h"
#include "backend/hip/abi.h"

/* These two are called inside a scope, with the mapping's device current. Gives HIP's code. */
int hip_import_open(struct hip_handle handle, struct backend_mapping *mapping);
enum backend_closure hip_import_close(struct backend_mapping *mapping);
/* Has the close report that ROCr keeps the memory. */
void hip_import_set_leaked(struct backend_mapping *mapping);

#endif
