/* Marks in HIP streams. */
#ifndef IPCCACHE_BACKEND_HIP_MARK_H
#define IPCCACHE_BACKEND_HIP_MARK_H

#include "backend/backend.h"

/* Inside a visit. */
ipccache_status_t hip_mark_place(void *stream, void **mark);
bool hip_mark_reached(void *mark);

#endif
