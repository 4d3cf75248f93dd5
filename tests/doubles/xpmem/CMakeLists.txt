# It needs no simulated device, so unlike the others it does without the core.
add_library(double_xpmem SHARED xpmem.c)
target_include_directories(double_xpmem SYSTEM PRIVATE ${IPCCACHE_UTHASH_INCLUDE_DIR})
target_link_libraries(double_xpmem PRIVATE Threads::Threads)
set_target_properties(double_xpmem PROPERTIES OUTPUT_NAME xpmem SOVERSION 0
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/doubles/double_xpmem)
