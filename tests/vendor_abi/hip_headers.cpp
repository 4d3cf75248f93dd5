/* Our HIP and ROCr declarations against the real headers, whichever release they are of. */
#include <hip/hip_runtime_api.h>
#include <hsa/hsa_ext_amd.h>

#include "doubles/hip/api.h"

#include <csetjmp>
#include <cstdarg>
#include <type_traits>

extern "C" {
#include <cmocka.h>
}

namespace checks
{

/* The header overloads these two for C++. Each cast compiles only if it names a real one. */
#define PICK_OVERLOAD(name, ...)                                                                   \
    std::remove_pointer<decltype(static_cast<hipError_t (*)(__VA_ARGS__)>(&::name))>::type name
PICK_OVERLOAD(hipMallocAsync, void **, size_t, hipStream_t);
PICK_OVERLOAD(hipMallocFromPoolAsync, void **, size_t, hipMemPool_t, hipStream_t);

template <class T, class = void> struct size_if_known : std::integral_constant<size_t, 0> {
};
template <class T>
struct size_if_known<T, typename std::enable_if<std::is_object<T>::value && sizeof(T) != 0>::type>
    : std::integral_constant<size_t, sizeof(T)> {
};

/* Whether a value of one type is passed as one of the other is. Our void * stands for any pointer.
 */
template <class Ours, class Theirs>
struct alike
    : std::integral_constant<bool,
                             sizeof(Ours) == sizeof(Theirs) && !std::is_pointer<Ours>::value &&
                                 !std::is_pointer<Theirs>::value &&
                                 (std::is_class<Ours>::value == std::is_class<Theirs>::value ||
                                  sizeof(Ours) == sizeof(uint64_t))> {
};
template <class Ours, class Theirs>
struct alike<Ours *, Theirs *>
    : std::integral_constant<bool, std::is_void<Ours>::value ||
                                       size_if_known<Ours>::value == size_if_known<Theirs>::value> {
};

template <class Ours, class Theirs> struct same_call : std::false_type {
};
template <class R, class S> struct same_call<R (*)(), S (*)()> : alike<R, S> {
};
template <class S> struct same_call<void (*)(), S (*)()> : std::is_void<S> {
};
template <class R, class A, class... As, class S, class B, class... Bs>
struct same_call<R (*)(A, As...), S (*)(B, Bs...)>
    : std::integral_constant<bool,
                             alike<A, B>::value && same_call<R (*)(As...), S (*)(Bs...)>::value> {
};

/* NOLINTBEGIN(bugprone-macro-parentheses): a declarator */
#define EXPECT_SIGNATURE(name, parameters)                                                         \
    assert_true((same_call<int(*) parameters, decltype(&name)>::value));
/* NOLINTEND(bugprone-macro-parentheses) */
#define EXPECT_FIELD(ours, field, theirs, their_field)                                             \
    assert_int_equal(offsetof(ours, field), offsetof(theirs, their_field));                        \
    assert_int_equal(sizeof(ours::field), sizeof(theirs::their_field))

void the_comparison_can_fail(void **)
{
    assert_false((same_call<int (*)(int), decltype(&hipGetDevice)>::value));
    assert_false((same_call<int (*)(size_t *), decltype(&hipGetDevice)>::value));
    assert_false((same_call<int (*)(int *, int), decltype(&hipGetDevice)>::value));
    assert_false((same_call<int (*)(void **, hip_handle *, unsigned),
                            decltype(&hipIpcOpenMemHandle)>::value));
}

void signatures_match(void **)
{
    HIP_FUNCTIONS(EXPECT_SIGNATURE)
    HIP_TOOL_FUNCTIONS(EXPECT_SIGNATURE)
    HIP_TEST_FUNCTIONS(EXPECT_SIGNATURE)
    ROCR_FUNCTIONS(EXPECT_SIGNATURE)
    ROCR_DIRECT_FUNCTIONS(EXPECT_SIGNATURE)
    ROCR_TOOL_FUNCTIONS(EXPECT_SIGNATURE)
#ifdef HAVE_ROCR_VMM
    ROCR_DMABUF_FUNCTIONS(EXPECT_SIGNATURE)
    ROCR_VMM_FUNCTIONS(EXPECT_SIGNATURE)
#endif
    assert_true((same_call<const char *(*)(int), decltype(&hipGetErrorName)>::value));
    assert_true((same_call<hip_stream_callback, hipStreamCallback_t>::value));
}

void layouts_match(void **)
{
    assert_int_equal(sizeof(hip_handle), sizeof(hipIpcMemHandle_t));
    assert_int_equal(sizeof(hip_handle::rocr), sizeof(hsa_amd_ipc_memory_t));
    assert_int_equal(sizeof(hipUUID), 16);

    assert_int_equal(sizeof(hip_pointer_info), sizeof(hipPointerAttribute_t));
#if HIP_VERSION_MAJOR < 6
    EXPECT_FIELD(hip_pointer_info, type, hipPointerAttribute_t, memoryType);
#else
    EXPECT_FIELD(hip_pointer_info, type, hipPointerAttribute_t, type);
    EXPECT_FIELD(hip_chunk_properties, type, hipMemAllocationProp, type);
    EXPECT_FIELD(hip_chunk_properties, handle_type, hipMemAllocationProp, requestedHandleType);
    EXPECT_FIELD(hip_chunk_properties, location, hipMemAllocationProp, location);
#endif
    EXPECT_FIELD(hip_pointer_info, device, hipPointerAttribute_t, device);
    EXPECT_FIELD(hip_pointer_info, device_pointer, hipPointerAttribute_t, devicePointer);
    EXPECT_FIELD(hip_pointer_info, host_pointer, hipPointerAttribute_t, hostPointer);
    EXPECT_FIELD(hip_pointer_info, managed, hipPointerAttribute_t, isManaged);

    EXPECT_FIELD(rocr_pointer_info, size, hsa_amd_pointer_info_t, size);
    EXPECT_FIELD(rocr_pointer_info, type, hsa_amd_pointer_info_t, type);
    EXPECT_FIELD(rocr_pointer_info, agent_base, hsa_amd_pointer_info_t, agentBaseAddress);
    EXPECT_FIELD(rocr_pointer_info, user_data, hsa_amd_pointer_info_t, userData);
    EXPECT_FIELD(rocr_pointer_info, bytes, hsa_amd_pointer_info_t, sizeInBytes);
    EXPECT_FIELD(rocr_pointer_info, owner, hsa_amd_pointer_info_t, agentOwner);
    EXPECT_FIELD(hip_location, type, hipMemLocation, type);
    EXPECT_FIELD(hip_location, id, hipMemLocation, id);
    EXPECT_FIELD(hip_access, location, hipMemAccessDesc, location);
    EXPECT_FIELD(hip_access, flags, hipMemAccessDesc, flags);
    EXPECT_FIELD(hip_pool_properties, type, hipMemPoolProps, allocType);
    EXPECT_FIELD(hip_pool_properties, handle_types, hipMemPoolProps, handleTypes);
    EXPECT_FIELD(hip_pool_properties, location, hipMemPoolProps, location);
}

void codes_match(void **)
{
    assert_int_equal(HIP_OK, hipSuccess);
    assert_int_equal(HIP_INVALID_VALUE, hipErrorInvalidValue);
    assert_int_equal(HIP_OUT_OF_MEMORY, hipErrorOutOfMemory);
    assert_int_equal(HIP_INVALID_POINTER, hipErrorInvalidDevicePointer);
    assert_int_equal(HIP_NO_DEVICE, hipErrorNoDevice);
    assert_int_equal(HIP_INVALID_DEVICE, hipErrorInvalidDevice);
    assert_int_equal(HIP_INVALID_CONTEXT, hipErrorInvalidContext);
    assert_int_equal(HIP_INVALID_HANDLE, hipErrorInvalidHandle);
    assert_int_equal(HIP_NOT_FOUND, hipErrorNotFound);
    assert_int_equal(HIP_NOT_READY, hipErrorNotReady);
    assert_int_equal(HIP_PEER_ALREADY_ENABLED, hipErrorPeerAccessAlreadyEnabled);
    assert_int_equal(HIP_PEER_NOT_ENABLED, hipErrorPeerAccessNotEnabled);
    assert_int_equal(HIP_CONTEXT_DESTROYED, hipErrorContextIsDestroyed);
    assert_int_equal(HIP_NOT_REGISTERED, hipErrorHostMemoryNotRegistered);
    assert_int_equal(HIP_LAUNCH_FAILURE, hipErrorLaunchFailure);
    assert_int_equal(HIP_NOT_SUPPORTED, hipErrorNotSupported);
    assert_int_equal(HIP_UNKNOWN, hipErrorUnknown);
    assert_int_equal(HIP_CAPTURE_UNSUPPORTED, hipErrorStreamCaptureUnsupported);
    assert_int_equal(HIP_CAPTURE_INVALIDATED, hipErrorStreamCaptureInvalidated);
    assert_int_equal(HIP_CAPTURE_IMPLICIT, hipErrorStreamCaptureImplicit);
}

void values_match(void **)
{
    assert_in_range(HIP_VERSION, HIP_RELEASE(HIP_VERSION_MAJOR, HIP_VERSION_MINOR),
                    HIP_RELEASE(HIP_VERSION_MAJOR, HIP_VERSION_MINOR + 1) - 1);
    assert_int_equal(HIP_OPEN_FLAGS(HIP_VERSION), hipIpcMemLazyEnablePeerAccess);
    assert_int_equal(HIP_MEMORY_TYPE_DEVICE(HIP_VERSION), hipMemoryTypeDevice);
    assert_int_equal(HIP_ATTRIBUTE_BUFFER_ID, HIP_POINTER_ATTRIBUTE_BUFFER_ID);
    assert_int_equal(HIP_ATTRIBUTE_DEVICE, HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
    assert_int_equal(HIP_ATTRIBUTE_RANGE_SIZE, HIP_POINTER_ATTRIBUTE_RANGE_SIZE);
    assert_int_equal(HIP_COPY_DEFAULT, hipMemcpyDefault);
    assert_int_equal(HIP_STREAM_NON_BLOCKING, hipStreamNonBlocking);
    assert_int_equal(HIP_CAPTURE_NONE, hipStreamCaptureStatusNone);
    assert_int_equal(HIP_CAPTURE_MODE_GLOBAL, hipStreamCaptureModeGlobal);
    assert_int_equal(HIP_CAPTURE_MODE_RELAXED, hipStreamCaptureModeRelaxed);
    assert_int_equal(HIP_HANDLE_TYPE_FD, hipMemHandleTypePosixFileDescriptor);
    assert_int_equal(HIP_LOCATION_DEVICE, hipMemLocationTypeDevice);
    assert_int_equal(HIP_ACCESS_NONE, hipMemAccessFlagsProtNone);
    assert_int_equal(HIP_ACCESS_READ_WRITE, hipMemAccessFlagsProtReadWrite);
    assert_int_equal(HIP_ALLOCATION_PINNED, hipMemAllocationTypePinned);
    assert_int_equal(HIP_ATTACH_GLOBAL, hipMemAttachGlobal);
    assert_int_equal(HIP_WAIT_AT_LEAST, hipStreamWaitValueGte);
    assert_int_equal(ROCR_POINTER_ALLOCATED, HSA_EXT_POINTER_TYPE_HSA);
    assert_int_equal(ROCR_POINTER_IMPORTED, HSA_EXT_POINTER_TYPE_IPC);
    assert_int_equal(ROCR_POINTER_DMABUF, HSA_EXT_POINTER_TYPE_GRAPHICS);
    assert_int_equal(ROCR_AGENT_TYPE, HSA_AGENT_INFO_DEVICE);
    assert_int_equal(ROCR_AGENT_GPU, HSA_DEVICE_TYPE_GPU);
    assert_int_equal(ROCR_INVALID_ALLOCATION, HSA_STATUS_ERROR_INVALID_ALLOCATION);
    assert_int_equal(ROCR_OUT_OF_RESOURCES, HSA_STATUS_ERROR_OUT_OF_RESOURCES);
    assert_int_equal(ROCR_INVALID_ARGUMENT, HSA_STATUS_ERROR_INVALID_ARGUMENT);
    assert_int_equal(ROCR_NOT_INITIALIZED, HSA_STATUS_ERROR_NOT_INITIALIZED);
    assert_int_equal(ROCR_AGENT_NAME, HSA_AGENT_INFO_NAME);
    assert_int_equal(ROCR_AGENT_PCI_LOCATION, HSA_AMD_AGENT_INFO_BDFID);
    assert_int_equal(ROCR_AGENT_PCI_DOMAIN, HSA_AMD_AGENT_INFO_DOMAIN);
    assert_int_equal(ROCR_AGENT_UUID, HSA_AMD_AGENT_INFO_UUID);
    assert_int_equal(ROCR_POOL_SEGMENT, HSA_AMD_MEMORY_POOL_INFO_SEGMENT);
    assert_int_equal(ROCR_POOL_FLAGS, HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS);
    assert_int_equal(ROCR_POOL_SIZE, HSA_AMD_MEMORY_POOL_INFO_SIZE);
    assert_int_equal(ROCR_SEGMENT_GLOBAL, HSA_AMD_SEGMENT_GLOBAL);
    assert_int_equal(ROCR_POOL_COARSE_GRAINED, HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED);
    assert_int_equal(ROCR_AGENT_POOL_ACCESS, HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS);
    assert_int_equal(ROCR_ACCESS_NEVER, HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED);
    assert_int_equal(ROCR_INFO_VERSION_MAJOR, HSA_SYSTEM_INFO_VERSION_MAJOR);
}

} // namespace checks

int main()
{
    using namespace checks;
    const CMUnitTest tests[] = {
        cmocka_unit_test(the_comparison_can_fail),
        cmocka_unit_test(signatures_match),
        cmocka_unit_test(layouts_match),
        cmocka_unit_test(codes_match),
        cmocka_unit_test(values_match),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
