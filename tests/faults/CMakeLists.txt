# A copy of the static library in which each fallible libc call goes to its stand-in in system.c.
add_library(faulty_calls OBJECT system.c vendor.c fault.c)
target_link_libraries(faulty_calls PRIVATE conformance_harness)
set(tools ${CMAKE_NM} ${CMAKE_OBJCOPY})
set(script ${CMAKE_CURRENT_SOURCE_DIR}/redirect.sh)
set(faulty ${CMAKE_CURRENT_BINARY_DIR}/libfaulty.a)
add_custom_command(OUTPUT ${faulty}
  COMMAND ${script} make ${tools} ${faulty} $<TARGET_FILE:ipccache_static>
          $<TARGET_OBJECTS:faulty_calls>
  DEPENDS ${script} ipccache_static faulty_calls $<TARGET_OBJECTS:faulty_calls>
  COMMAND_EXPAND_LISTS VERBATIM)
ipccache_add_test(faults_cover_libc COMMAND ${script} check ${tools} ${faulty} LABELS faults)

# The copy comes first, so the harness uses it too, and not the shared library.
add_executable(faults fences.c foreign.c holder.c listed.c listener.c owner.c round.c rounds.c ${faulty})
target_link_libraries(faults PRIVATE faulty_calls ${faulty} conformance_harness)
target_compile_definitions(faults PRIVATE GDR_DOUBLE_PATH="$<TARGET_FILE:double_gdr>")
add_dependencies(faults double_gdr double_xpmem)

ipccache_add_conformance(faults_host host PROGRAM faults)
ipccache_add_conformance(faults_xpmem host PROGRAM faults PATTERNS *_plain_memory_* LABELS double
  ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:double_xpmem> FAULTS_XPMEM=1)
ipccache_add_conformance(faults_cuda_double cuda DOUBLE double_cuda PROGRAM faults
  ENVIRONMENT DOUBLE_CUDA_FABRIC=1)
ipccache_add_conformance(faults_hip70 hip DOUBLE double_hip70 PROGRAM faults)
ipccache_add_conformance(faults_hip70_dmabuf hip DOUBLE double_hip70 PROGRAM faults
  ENVIRONMENT HSA_ENABLE_IPC_MODE_LEGACY=0)
add_ze_variant(faults_ze faults NEW DOUBLE_ZE_DRIVER=2422)
