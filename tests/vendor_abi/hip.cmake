# Our declarations against HIP's and ROCr's headers, and against the real HIP 5 and 6 libraries.
set(hip_conda ${IPCCACHE_DEPS}/conda/hip)
find_path(IPCCACHE_HIP_INCLUDE_DIR hip/hip_runtime_api.h NO_CMAKE_FIND_ROOT_PATH
  PATH_SUFFIXES include HINTS ENV ROCM_PATH /opt/rocm)
# conda-forge's ROCr is the newer one, and has the VMM calls.
find_path(IPCCACHE_ROCR_INCLUDE_DIR hsa/hsa_ext_amd.h NO_CMAKE_FIND_ROOT_PATH
  PATH_SUFFIXES include HINTS ENV ROCM_PATH /opt/rocm ${hip_conda})

if(IPCCACHE_HIP_INCLUDE_DIR AND IPCCACHE_ROCR_INCLUDE_DIR)
  # Only these two folders: their neighbours would shadow the compiler's own headers.
  set(hip_include ${CMAKE_CURRENT_BINARY_DIR}/hip_include)
  file(MAKE_DIRECTORY ${hip_include})
  file(CREATE_LINK ${IPCCACHE_HIP_INCLUDE_DIR}/hip ${hip_include}/hip SYMBOLIC)
  file(CREATE_LINK ${IPCCACHE_ROCR_INCLUDE_DIR}/hsa ${hip_include}/hsa SYMBOLIC)
  file(STRINGS ${hip_include}/hsa/hsa_ext_amd.h rocr_has_vmm
    REGEX hsa_amd_vmem_retain_alloc_handle LIMIT_COUNT 1)

  ipccache_add_test(vendor_abi_hip_headers SOURCES hip_headers.cpp LABELS vendor_abi hip)
  target_include_directories(vendor_abi_hip_headers
    PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
  target_include_directories(vendor_abi_hip_headers SYSTEM PRIVATE ${hip_include})
  target_compile_definitions(vendor_abi_hip_headers
    PRIVATE __HIP_PLATFORM_AMD__ __HIP_DISABLE_CPP_FUNCTIONS__)
  if(rocr_has_vmm)
    target_compile_definitions(vendor_abi_hip_headers PRIVATE HAVE_ROCR_VMM)
  endif()
else()
  ipccache_skip_test(vendor_abi_hip_headers "no HIP headers (libamdhip64-dev)" LABELS vendor_abi hip)
endif()

add_executable(vendor_abi_hip_library hip_library.c)
target_include_directories(vendor_abi_hip_library PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(vendor_abi_hip_library PRIVATE ipccache_tools ipccache_internal cmocka::cmocka)
foreach(major 5 6)
  find_library(IPCCACHE_HIP${major}_LIBRARY libamdhip64.so.${major} HINTS ${hip_conda}/lib /opt/rocm/lib)
  set(labels LABELS vendor_abi hip native plain)
  if(IPCCACHE_HIP${major}_LIBRARY)
    ipccache_add_test(vendor_abi_hip${major}_library ${labels}
      COMMAND vendor_abi_hip_library ${IPCCACHE_HIP${major}_LIBRARY}
      ENVIRONMENT IPCCACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/hip${major}_dir)
  else()
    ipccache_skip_test(vendor_abi_hip${major}_library "no libamdhip64.so.${major}" ${labels})
  endif()
endforeach()
