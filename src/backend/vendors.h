/* The back ends: X(id, name) stands for backend_NAME and backend_tools_NAME. */
#ifndef IPCCACHE_BACKEND_VENDORS_H
#define IPCCACHE_BACKEND_VENDORS_H

// clang-format off
#define BACKEND_LIST(X) \
    X(IPCCACHE_BACKEND_CUDA, cuda) \
    X(IPCCACHE_BACKEND_HIP, hip) \
    X(IPCCACHE_BACKEND_HSA, hsa) \
    X(IPCCACHE_BACKEND_ZE, ze) \
    X(IPCCACHE_BACKEND_HOST, host)
// clang-format on

#endif
