add_double(double_cuda cuda 1
  context.c exports.c ipc.c library.c memory.c pin.c pool.c registered.c shareable.c stream.c vmm.c work.c)
target_include_directories(double_cuda PRIVATE ${PROJECT_SOURCE_DIR}/src) # only for stub.h

# It lies beside libcuda, as the driver's does.
add_library(double_nvml SHARED nvml.c)
set_target_properties(double_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/doubles/double_cuda)
add_dependencies(double_cuda double_nvml)
