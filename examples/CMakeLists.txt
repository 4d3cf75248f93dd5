add_executable(ipccache_demo demo.c)
target_link_libraries(ipccache_demo PRIVATE ipccache::ipccache ${CMAKE_DL_LIBS})
if(NOT IPCCACHE_TESTING)
  set_target_properties(ipccache_demo PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

add_subdirectory(mpi)
