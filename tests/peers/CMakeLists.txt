# Other caches, for the benchmarks. UCX is used if 1.22 is installed with its CUDA module.
add_library(ipccache_peers STATIC mutex.c ucx.c)
target_include_directories(ipccache_peers PUBLIC .)
target_link_libraries(ipccache_peers PUBLIC ipccache_measure)

find_package(ucx 1.22 CONFIG QUIET HINTS ${IPCCACHE_DEPS}/conda/ucx)
if(ucx_FOUND AND ucx_VERSION VERSION_LESS 1.23 AND NOT CMAKE_CROSSCOMPILING)
  get_target_property(uct_library ucx::uct IMPORTED_LOCATION)
  cmake_path(REPLACE_FILENAME uct_library ucx/libuct_cuda.so.0 OUTPUT_VARIABLE uct_cuda_module)
endif()
if(uct_cuda_module AND EXISTS ${uct_cuda_module})
  target_include_directories(ipccache_peers SYSTEM PRIVATE
    $<TARGET_PROPERTY:ucx::uct,INTERFACE_INCLUDE_DIRECTORIES>)
  target_compile_definitions(ipccache_peers PRIVATE
    UCT_LIBRARY="${uct_library}" UCT_CUDA_MODULE="${uct_cuda_module}")
  set(IPCCACHE_HAVE_UCX_PEER ON PARENT_SCOPE)
else()
  message(STATUS "The benchmarks leave out UCX: set ucx_ROOT to a UCX 1.22 built with CUDA")
endif()
