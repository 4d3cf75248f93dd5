# Our declarations against the toolkit's cuda.h, which has had fabric handles since 12.3.
file(GLOB cuda_conda_targets ${IPCCACHE_DEPS}/conda/cuda/targets/*)
find_path(IPCCACHE_CUDA_INCLUDE_DIR cuda.h NO_CMAKE_FIND_ROOT_PATH PATH_SUFFIXES include
  HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda ${cuda_conda_targets})
set(cuda_has_fabric "")
if(IPCCACHE_CUDA_INCLUDE_DIR)
  file(STRINGS ${IPCCACHE_CUDA_INCLUDE_DIR}/cuda.h cuda_has_fabric
    REGEX "} CUmemFabricHandle_v1;" LIMIT_COUNT 1)
endif()
if(cuda_has_fabric)
  ipccache_add_test(vendor_abi_cuda SOURCES cuda.c cuda_ours.c LABELS vendor_abi cuda)
  target_include_directories(vendor_abi_cuda PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(vendor_abi_cuda SYSTEM PRIVATE ${IPCCACHE_CUDA_INCLUDE_DIR})
else()
  ipccache_skip_test(vendor_abi_cuda "no cuda.h of CUDA 12.3 or later" LABELS vendor_abi cuda)
endif()
