/* Every size, offset and value of backend/cuda/types.h. cuda_ours.c works them out from our
 * declarations, and cuda.c from the real ones. */
#ifndef VENDOR_ABI_CUDA_FACTS_H
#define VENDOR_ABI_CUDA_FACTS_H

#include "facts.h"

#define CUDA_FACTS                                                                                 \
    TYPE(CUdevice)                                                                                 \
    TYPE(CUdeviceptr)                                                                              \
    TYPE(CUmemGenericAllocationHandle)                                                             \
    TYPE(CUcontext)                                                                                \
    TYPE(CUevent)                                                                                  \
    TYPE(CUmemoryPool)                                                                             \
    TYPE(CUstream)                                                                                 \
    TYPE(CUresult)                                                                                 \
    TYPE(CUpointer_attribute)                                                                      \
    TYPE(CUlimit)                                                                                  \
    TYPE(CUstreamCaptureMode)                                                                      \
    TYPE(CUstreamCaptureStatus)                                                                    \
    TYPE(CUmemAllocationHandleType)                                                                \
    TYPE(CUuuid)                                                                                   \
    TYPE(CUipcMemHandle)                                                                           \
    TYPE(CUmemFabricHandle)                                                                        \
    TYPE(CUmemPoolPtrExportData)                                                                   \
    TYPE(CUmemAllocationProp)                                                                      \
    FIELD(CUmemAllocationProp, type)                                                               \
    FIELD(CUmemAllocationProp, requestedHandleTypes)                                               \
    FIELD(CUmemAllocationProp, location)                                                           \
    TYPE(CUmemAccessDesc)                                                                          \
    FIELD(CUmemAccessDesc, location.type)                                                          \
    FIELD(CUmemAccessDesc, location.id)                                                            \
    FIELD(CUmemAccessDesc, flags)                                                                  \
    FACT((uintptr_t)CU_STREAM_PER_THREAD)                                                          \
    FACT(CU_STREAM_NON_BLOCKING)                                                                   \
    FACT(CUDA_SUCCESS)                                                                             \
    FACT(CUDA_ERROR_INVALID_VALUE)                                                                 \
    FACT(CUDA_ERROR_OUT_OF_MEMORY)                                                                 \
    FACT(CUDA_ERROR_NOT_INITIALIZED)                                                               \
    FACT(CUDA_ERROR_DEINITIALIZED)                                                                 \
    FACT(CUDA_ERROR_INVALID_DEVICE)                                                                \
    FACT(CUDA_ERROR_INVALID_CONTEXT)                                                               \
    FACT(CUDA_ERROR_MAP_FAILED)                                                                    \
    FACT(CUDA_ERROR_ALREADY_MAPPED)                                                                \
    FACT(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED)                                                       \
    FACT(CUDA_ERROR_OPERATING_SYSTEM)                                                              \
    FACT(CUDA_ERROR_INVALID_HANDLE)                                                                \
    FACT(CUDA_ERROR_NOT_READY)                                                                     \
    FACT(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)                                                   \
    FACT(CUDA_ERROR_CONTEXT_IS_DESTROYED)                                                          \
    FACT(CUDA_ERROR_TOO_MANY_PEERS)                                                                \
    FACT(CUDA_ERROR_NOT_PERMITTED)                                                                 \
    FACT(CUDA_ERROR_NOT_SUPPORTED)                                                                 \
    FACT(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)                                                       \
    FACT(CUDA_ERROR_UNKNOWN)                                                                       \
    FACT(CU_POINTER_ATTRIBUTE_CONTEXT)                                                             \
    FACT(CU_POINTER_ATTRIBUTE_MEMORY_TYPE)                                                         \
    FACT(CU_POINTER_ATTRIBUTE_BUFFER_ID)                                                           \
    FACT(CU_POINTER_ATTRIBUTE_IS_MANAGED)                                                          \
    FACT(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)                                                      \
    FACT(CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE)                                          \
    FACT(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)                                                    \
    FACT(CU_POINTER_ATTRIBUTE_RANGE_SIZE)                                                          \
    FACT(CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES)                                                \
    FACT(CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE)                                                      \
    FACT(CU_POINTER_ATTRIBUTE_MAPPING_SIZE)                                                        \
    FACT(CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR)                                                   \
    FACT(CU_LIMIT_STACK_SIZE)                                                                      \
    FACT(CU_LIMIT_PRINTF_FIFO_SIZE)                                                                \
    FACT(CU_LIMIT_MALLOC_HEAP_SIZE)                                                                \
    FACT(CU_STREAM_CAPTURE_MODE_RELAXED)                                                           \
    FACT(CU_STREAM_CAPTURE_STATUS_NONE)                                                            \
    FACT(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)                                                 \
    FACT(CU_MEM_HANDLE_TYPE_FABRIC)                                                                \
    FACT(CU_EVENT_DISABLE_TIMING)                                                                  \
    FACT(CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)                                                       \
    TYPE(cuuint64_t)                                                                               \
    FACT(CU_MEMHOSTREGISTER_DEVICEMAP)                                                             \
    FACT(CU_MEMHOSTREGISTER_PORTABLE)                                                              \
    FACT(CU_STREAM_WAIT_VALUE_GEQ)                                                                 \
    FACT(CU_MEMORYTYPE_DEVICE)                                                                     \
    FACT(CU_MEM_ACCESS_FLAGS_PROT_NONE)                                                            \
    FACT(CU_MEM_ACCESS_FLAGS_PROT_READWRITE)                                                       \
    FACT(CU_MEM_ALLOCATION_TYPE_PINNED)                                                            \
    FACT(CU_MEM_LOCATION_TYPE_DEVICE)

#endif
