foreach(mpi IN LISTS IPCCACHE_MPIS)
  add_library(exchange_${mpi} STATIC buffers.c exchange.c)
  target_include_directories(exchange_${mpi} PUBLIC .)
  target_link_libraries(exchange_${mpi} PUBLIC ipccache::ipccache mpi::${mpi} PRIVATE ipccache_tools)

  add_executable(patterns_${mpi} patterns.c)
  target_link_libraries(patterns_${mpi} PRIVATE exchange_${mpi})
endforeach()
