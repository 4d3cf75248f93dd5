/* HIP itself, for the tests that are about it alone. Bound once the kit has started. */
#ifndef CONFORMANCE_KITS_HIP_H
#define CONFORMANCE_KITS_HIP_H

#include "doubles/hip/api.h"

#define HIP_KIT_FUNCTIONS(X) HIP_FUNCTIONS(X) HIP_TOOL_FUNCTIONS(X) HIP_TEST_FUNCTIONS(X)

extern struct hip_kit_api {
    HIP_KIT_FUNCTIONS(HIP_FUNCTION_POINTER)
    int version;
} hip_api;

#endif
