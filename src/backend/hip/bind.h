/* Binding to the copy of HIP that the program uses. It may have loaded several. */
#ifndef IPCCACHE_BACKEND_HIP_BIND_H
#define IPCCACHE_BACKEND_HIP_BIND_H

#include "backend/backend.h"

ipccache_status_t hip_probe(void);
void hip_start(const void *function);
bool hip_owns(const void *function);

#endif
