# The harness, with its main(). A program that links it needs only files of TESTs.
add_library(conformance_harness STATIC EXCLUDE_FROM_ALL
  harness/driver.c harness/expect.c harness/inspect.c harness/kit.c harness/main.c harness/memory.c
  harness/peer.c harness/runner.c harness/scratch.c harness/share.c harness/spawn.c
  harness/teardown.c harness/threads.c harness/gate.c harness/filter.c harness/parcel.c
  harness/fence.c
  kits/cuda.c ../driver/cu.c
  kits/hip.c
  kits/host.c
  kits/hsa.c
  kits/ze.c
)
target_include_directories(conformance_harness
  PUBLIC . ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/src)
target_include_directories(conformance_harness SYSTEM PUBLIC ${IPCCACHE_UTHASH_INCLUDE_DIR})
target_link_libraries(conformance_harness
  PUBLIC ipccache_child ipccache_tools cmocka::cmocka)
set_property(SOURCE harness/inspect.c
  PROPERTY COMPILE_DEFINITIONS CLI_PATH="$<TARGET_FILE:ipccache_cli>")
add_dependencies(conformance_harness ipccache_cli)
if(CMAKE_CROSSCOMPILING_EMULATOR)
  list(JOIN CMAKE_CROSSCOMPILING_EMULATOR "\",\"" emulator)
  set_property(SOURCE harness/spawn.c PROPERTY COMPILE_DEFINITIONS "SPAWN_EMULATOR=\"${emulator}\"")
endif()

# ipccache_add_conformance(NAME KIT [DOUBLE target] [PROGRAM target] [PATTERNS pattern...]
#                          [LABELS label...] [ENVIRONMENT NAME=value...])
#
# Registers the suite, or another PROGRAM on the harness, as the test NAME. The folder of DOUBLE
# becomes LD_LIBRARY_PATH unless ENVIRONMENT sets that. With no DOUBLE, a vendor's kit runs on the
# machine's own driver and is labelled gpu.
function(ipccache_add_conformance name kit)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "DOUBLE;PROGRAM" "PATTERNS;LABELS;ENVIRONMENT")
  if(NOT arg_PROGRAM)
    set(arg_PROGRAM conformance)
  endif()
  if(arg_PROGRAM STREQUAL conformance) # For ipccache_add_on_every_variant().
    set_property(GLOBAL APPEND PROPERTY conformance_variants ${name})
    set_property(GLOBAL PROPERTY ${name}_arguments ${kit} ${ARGN})
  endif()
  set(options "")
  if(arg_DOUBLE)
    set(options --double)
    list(PREPEND arg_ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:${arg_DOUBLE}>)
    list(APPEND arg_LABELS double)
  elseif(NOT kit STREQUAL host)
    list(APPEND arg_LABELS gpu)
  endif()
  ipccache_add_test(${name} COMMAND ${arg_PROGRAM} ${options} ${kit} ${arg_PATTERNS} TIMEOUT 600
    LOAD 3 LABELS ${arg_PROGRAM} ${kit} native ${arg_LABELS} ENVIRONMENT ${arg_ENVIRONMENT})
endfunction()

# ipccache_add_on_every_variant(PROGRAM [PROPERTIES name value...])
#
# Registers PROGRAM wherever the suite has been registered, as PROGRAM_VARIANT.
function(ipccache_add_on_every_variant program)
  get_property(variants GLOBAL PROPERTY conformance_variants)
  foreach(variant IN LISTS variants)
    get_property(arguments GLOBAL PROPERTY ${variant}_arguments)
    string(REPLACE conformance ${program} name ${variant})
    ipccache_add_conformance(${name} ${arguments} PROGRAM ${program} PATTERNS --verbose)
    cmake_parse_arguments(variant "" DOUBLE "" ${arguments})
    if(variant_DOUBLE)
      add_dependencies(${program} ${variant_DOUBLE})
    endif()
    if(ARGN)
      set_tests_properties(${name} ${ARGN})
    endif()
  endforeach()
endfunction()

add_executable(conformance
  cuda_churn.c cuda_faults.c foreign.c frees.c cuda_held_calls.c cuda_hidden.c
  hip_closing.c hip_copies.c hip_dmabuf.c hip_driver.c hip_handles.c hip_runtime.c
  sharing.c errors.c staleness.c lifetime.c revoke.c waiting.c eviction.c concurrency.c process.c
  device.c contexts.c surroundings.c clusters.c limits.c settings.c unread.c late_calls.c
  cancel.c log.c owner_exit.c trim_owner.c
  copies.c cuda_driver.c peers.c plain.c pools.c query.c query_cost.c short_copies.c streams.c vmm.c
  vmm_sharing.c fences.c fence_streams.c
  background.c leftovers.c regions.c reuse.c tracking.c quiet_misses.c second_copy.c
)
target_link_libraries(conformance PRIVATE conformance_harness)
target_compile_definitions(conformance PRIVATE GDR_DOUBLE_PATH="$<TARGET_FILE:double_gdr>")
add_dependencies(conformance double_gdr)

ipccache_add_conformance(conformance_host host)
if(CMAKE_CROSSCOMPILING_EMULATOR)
  # qemu-user has no cross-memory attach, and cannot start a thread after a threaded program forks.
  set(beyond_qemu a_fork* *plain_memory* *_transfer_* a_copy_beyond_* *_has_the_owners_pid_*)
  list(JOIN beyond_qemu | beyond_qemu)
  ipccache_add_test(conformance_host_emulated COMMAND conformance host "!(${beyond_qemu})"
    TIMEOUT 900)
endif()

ipccache_add_conformance(conformance_cuda cuda)
ipccache_add_conformance(conformance_cuda_double cuda DOUBLE double_cuda
  ENVIRONMENT DOUBLE_CUDA_FABRIC=1)

ipccache_add_conformance(conformance_hip hip)
ipccache_add_conformance(conformance_hip70 hip DOUBLE double_hip70
  ENVIRONMENT HSA_ENABLE_IPC_MODE_LEGACY=1)
ipccache_add_conformance(conformance_hip70_dmabuf hip DOUBLE double_hip70
  ENVIRONMENT HSA_ENABLE_IPC_MODE_LEGACY=0)
# After 7.2 the library leaves an open to HIP, which a signal or a stop can make fail.
ipccache_add_conformance(conformance_hipdev hip DOUBLE double_hipdev PATTERNS "!(*_fails_no_open)")
add_subdirectory(ze)
