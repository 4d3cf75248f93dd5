# The simulated kernel driver. Other presets do not build it, but lint needs its compile commands.
add_library(kfdsim_driver MODULE EXCLUDE_FROM_ALL
  bo.c control.c drm.c engine.c events.c kernels.c kfd.c packets.c shim.c vm.c)
set_target_properties(kfdsim_driver PROPERTIES C_VISIBILITY_PRESET hidden)
target_include_directories(kfdsim_driver SYSTEM PRIVATE include ${IPCCACHE_UTHASH_INCLUDE_DIR})
target_link_libraries(kfdsim_driver PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

# What run.sh preloads beside it for some runs.
foreach(module comgr_cache exit_race preempt)
  add_library(kfdsim_${module} MODULE EXCLUDE_FROM_ALL ${module}.c)
  target_link_libraries(kfdsim_${module} PRIVATE ${CMAKE_DL_LIBS})
  add_dependencies(kfdsim_driver kfdsim_${module})
endforeach()
target_include_directories(kfdsim_comgr_cache SYSTEM PRIVATE ${IPCCACHE_XXHASH_INCLUDE_DIR})

if(IPCCACHE_ROCM)
  configure_file(launcher.in ${PROJECT_BINARY_DIR}/kfdsim @ONLY)
endif()
