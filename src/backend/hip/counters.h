/* Counters in registered host memory, which streams write and wait for. */
#ifndef IPCCACHE_BACKEND_HIP_COUNTERS_H
#define IPCCACHE_BACKEND_HIP_COUNTERS_H

#include "backend/backend.h"

extern const struct backend_counters hip_counters;

#endif
