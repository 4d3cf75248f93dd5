# Plain memory through XPMEM. Without the double in its path, the program tests the real module.
add_executable(xpmem common.c facts.c mapping.c mixed.c stress.c)
target_link_libraries(xpmem PRIVATE conformance_harness)
add_dependencies(xpmem double_xpmem)
ipccache_add_conformance(xpmem_double host PROGRAM xpmem LABELS double
  ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:double_xpmem>)
