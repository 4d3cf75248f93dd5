# The benchmarks; tests/cli checks that they run.
add_executable(ipccache_targets
  baseline.c copy.c eviction.c fences.c figure.c giving_back.c gpu.c hip.c hit.c kernels.c main.c
  miss.c orders.c query.c regions.c scale.c vmm.c watch.c)
target_link_libraries(ipccache_targets PRIVATE ipccache_peers conformance_harness m)
set_property(SOURCE watch.c
  PROPERTY COMPILE_DEFINITIONS PRELOAD_PATH="$<TARGET_FILE:ipccache_preload>")
add_dependencies(ipccache_targets ipccache_preload)
# A RUNPATH, so that baseline.c can choose another build of the library by LD_LIBRARY_PATH. But the
# newer ROCm releases find their C++ library by the program's RPATH, which a RUNPATH would replace.
if(NOT IPCCACHE_ROCM)
  target_link_options(ipccache_targets PRIVATE LINKER:--enable-new-dtags)
endif()

foreach(mpi IN LISTS IPCCACHE_MPIS)
  add_executable(pingpong_${mpi} mpi/pingpong.c)
  target_link_libraries(pingpong_${mpi} PRIVATE exchange_${mpi})
endforeach()
