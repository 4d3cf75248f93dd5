/* What tests need of ROCr beyond tools.h. Set once the tools have started it. */
#ifndef IPCCACHE_TOOLS_BACKEND_HSA_H
#define IPCCACHE_TOOLS_BACKEND_HSA_H

#include "backend/rocr/abi.h"

#define HSA_TOOLS_FUNCTIONS(X) ROCR_FUNCTIONS(X) ROCR_DIRECT_FUNCTIONS(X) ROCR_TOOL_FUNCTIONS(X)

enum {
    HSA_TOOLS_MOST_GPUS = 64
};

/* An agent, and its ordinary memory. */
struct hsa_tools_agent {
    uint64_t agent, pool;
};

extern struct hsa_tools {
    HSA_TOOLS_FUNCTIONS(ROCR_FUNCTION_POINTER)
    struct hsa_tools_agent cpu, gpus[HSA_TOOLS_MOST_GPUS];
    int gpu_count;
} hsa_tools;

#endif
