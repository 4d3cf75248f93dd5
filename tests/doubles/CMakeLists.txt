# Stand-ins for the vendors' libraries; see README.md.
add_library(double_core OBJECT
  core/block.c core/capture.c core/machine.c core/memory.c core/registered.c core/runtime.c
  core/stream.c)
set_target_properties(double_core PROPERTIES C_VISIBILITY_PRESET hidden)
target_include_directories(double_core PUBLIC core)
target_include_directories(double_core SYSTEM PUBLIC ${IPCCACHE_UTHASH_INCLUDE_DIR})
target_link_libraries(double_core PUBLIC Threads::Threads)

# add_double(TARGET NAME SOVERSION source...) builds libNAME.so.SOVERSION in a folder of its own.
# Like the real ones it is never unloaded, and a preloaded library cannot catch its inner calls.
function(add_double target name soversion)
  add_library(${target} SHARED ${ARGN})
  target_link_libraries(${target} PRIVATE double_core)
  target_link_options(${target} PRIVATE LINKER:-Bsymbolic LINKER:-z,nodelete)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name} SOVERSION ${soversion} C_VISIBILITY_PRESET hidden
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/doubles/${target})
endfunction()

add_subdirectory(hip)
add_subdirectory(cuda)
add_subdirectory(gdr)
add_subdirectory(xpmem)
add_subdirectory(ze)
