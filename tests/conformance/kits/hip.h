/* HIP itself, for the tests that are about it alone. Bound once the kit has started. */
#ifndef CONFORMANCE_KITS_HIP_H
#define CONFORMANCE_KITS_HIP_H

#include "doubles/hip/api.h"

#include <stdbool.h>

#define HIP_KIT_FUNCTIONS(X) HIP_FUNCTIONS(X) HIP_TOOL_FUNCTIONS(X) HIP_TEST_FUNCTIONS(X)

extern struct hip_kit_api {
    HIP_KIT_FUNCTIONS(HIP_FUNCTION_POINTER)
    int version;
} hip_api;

static inline bool hip_from(int major, int minor)
{
    return hip_api.version >= HIP_RELEASE(major, minor);
}

/* For what that release fails with no library too. */
#define skip_on_hip(major, minor, fault)                                                           \
    if (kit_has(CAP_HIP) && hip_from(major, minor) && !hip_from(major, (minor) + 1))               \
    skip_test("HIP " #major "." #minor " " fault)

/* The call in which the library's close of a VMM chunk waits. */
static inline const char *hip_unmap_call(void)
{
    return hip_from(7, 3) ? "hipMemUnmap" : "hipFree";
}

#endif
