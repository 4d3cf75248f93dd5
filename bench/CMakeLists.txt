# The benchmarks; tests/bench checks that they run.
add_executable(ipccache_targets
  copy.c eviction.c figure.c giving_back.c gpu.c hip.c hit.c kernels.c main.c miss.c scale.c vmm.c
  watch.c)
target_link_libraries(ipccache_targets PRIVATE ipccache_peers conformance_harness m)

foreach(mpi IN LISTS IPCCACHE_MPIS)
  add_executable(pingpong_${mpi} mpi/pingpong.c)
  target_link_libraries(pingpong_${mpi} PRIVATE exchange_${mpi})
endforeach()
