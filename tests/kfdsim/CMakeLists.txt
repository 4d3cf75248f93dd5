# The simulated kernel driver. Other presets do not build it, but lint needs its compile commands.
add_library(kfdsim_driver MODULE EXCLUDE_FROM_ALL
  control.c drm.c engine.c events.c kernels.c kfd.c memory.c shim.c)
set_target_properties(kfdsim_driver PROPERTIES C_VISIBILITY_PRESET hidden)
target_include_directories(kfdsim_driver PRIVATE include)
target_compile_options(kfdsim_driver PRIVATE -Wno-conversion -Wno-format-truncation -Wno-nonnull-compare)
target_link_libraries(kfdsim_driver PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

add_library(kfdsim_preempt MODULE EXCLUDE_FROM_ALL preempt.c)
target_link_libraries(kfdsim_preempt PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(kfdsim_driver kfdsim_preempt)

if(IPCCACHE_ROCM)
  configure_file(launcher.in ${PROJECT_BINARY_DIR}/kfdsim @ONLY)
endif()
