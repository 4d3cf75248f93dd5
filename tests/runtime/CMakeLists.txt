# The library as a guest: fork, the dynamic loader, several vendors, and the process's limits.
add_library(runtime_plugin MODULE plugin.c)

add_executable(runtime forks.c loader.c pending.c vendors.c)
target_link_libraries(runtime PRIVATE conformance_harness)
set_target_properties(runtime PROPERTIES ENABLE_EXPORTS ON)
target_compile_definitions(runtime PRIVATE
  PLUGIN_PATH="$<TARGET_FILE:runtime_plugin>" GDR_DOUBLE_PATH="$<TARGET_FILE:double_gdr>"
  CUDA_DOUBLE_PATH="$<TARGET_FILE:double_cuda>" HIP_DOUBLE_PATH="$<TARGET_FILE:double_hip70>")
add_dependencies(runtime runtime_plugin double_cuda double_gdr double_hip70)
ipccache_add_conformance(runtime_host host PROGRAM runtime)
ipccache_add_conformance(runtime_cuda_double cuda DOUBLE double_cuda PROGRAM runtime
  ENVIRONMENT HSA_ENABLE_IPC_MODE_LEGACY=1)
ipccache_add_conformance(runtime_hip70 hip DOUBLE double_hip70 PROGRAM runtime
  ENVIRONMENT HSA_ENABLE_IPC_MODE_LEGACY=1)

# The archive comes first, so the harness uses it too. Only `retain` keeps the fork registry here.
include(CheckLinkerFlag)
check_linker_flag(C "LINKER:--fatal-warnings,-z,start-stop-gc" IPCCACHE_HAVE_START_STOP_GC)
add_executable(runtime_static forks.c)
target_link_libraries(runtime_static PRIVATE ipccache::static conformance_harness)
target_link_options(runtime_static PRIVATE LINKER:--gc-sections)
if(IPCCACHE_HAVE_START_STOP_GC AND NOT IPCCACHE_SANITIZE)
  target_link_options(runtime_static PRIVATE LINKER:-z,start-stop-gc)
endif()
ipccache_add_conformance(runtime_static_host host PROGRAM runtime_static)

# A sanitizer needs large frames and address space, and replaces the libc calls that these do.
add_executable(runtime_limits limits.c sections.c)
target_link_libraries(runtime_limits PRIVATE conformance_harness)
set_target_properties(runtime_limits PROPERTIES ENABLE_EXPORTS ON)
ipccache_add_conformance(runtime_limits_host host PROGRAM runtime_limits LABELS plain)
