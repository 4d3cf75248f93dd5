# The suites on AMD's real runtimes. A variant is a release, and an IPC mode if not its default.
if(NOT IPCCACHE_ROCM)
  return()
endif()
set(variants
  rocm52 rocm60 rocm61 rocm63 rocm63_dmabuf rocm64 rocm64_dmabuf rocm72 rocm72_legacy)

add_custom_target(rocm_tests ALL)
add_dependencies(rocm_tests conformance stress dropin ipccache_cli)
add_dependencies(conformance kfdsim_driver)
add_dependencies(stress kfdsim_driver)

# add_rocm_test(NAME VARIANT COMMAND word... [ENVIRONMENT NAME=value...] [TIMEOUT seconds])
function(add_rocm_test name variant)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" TIMEOUT "COMMAND;ENVIRONMENT")
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 1800)
  endif()
  ipccache_add_test(${name} COMMAND ${PROJECT_BINARY_DIR}/kfdsim ${variant} ${arg_COMMAND}
    LABELS rocm ${variant} ENVIRONMENT ${arg_ENVIRONMENT} TIMEOUT ${arg_TIMEOUT})
endfunction()

# Builds what links to the release. If that is missing, the launcher says so and runs nothing.
function(add_rocm_programs release)
  string(REGEX REPLACE "rocm(.)(.)" "\\1.\\2/lib/libamdhip64.so.\\1" hip ${release})
  if(TARGET route_${release} OR NOT EXISTS ${rocm_dir}/${hip})
    return()
  endif()
  add_library(route_${release} MODULE ../preload/route.c)
  target_compile_definitions(route_${release} PRIVATE ROUTE_HIP)
  target_link_libraries(route_${release} PRIVATE ${rocm_dir}/${hip})
  add_dependencies(rocm_tests route_${release})
endfunction()

# The suite replaces process_vm_readv, by which the simulator keeps the CPU's view of VRAM from
# being read as host memory. So this test runs where the CPU has no such view.
set(small_bar_test freed_device_memory_cannot_be_exported)

foreach(variant IN LISTS variants)
  string(REGEX MATCH "^rocm.." release ${variant})
  add_rocm_programs(${release})

  add_rocm_test(conformance_${variant} ${variant}
    COMMAND $<TARGET_FILE:conformance> hip "!(${small_bar_test})")
  add_rocm_test(conformance_${variant}_small_bar ${variant}
    COMMAND $<TARGET_FILE:conformance> hip ${small_bar_test} ENVIRONMENT KFDSIM_LARGE_BAR=0)

  # It finds a hang by itself, and a long run takes as long as was asked for.
  set(stress COMMAND $<TARGET_FILE:stress> hip --verbose TIMEOUT 604800)
  add_rocm_test(stress_${variant} ${variant} ${stress})
  add_rocm_test(stress_${variant}_preempt ${variant} ${stress} ENVIRONMENT KFDSIM_PREEMPT=1)

  add_rocm_test(preload_${variant} ${variant}
    COMMAND $<TARGET_FILE:ipccache_cli> run $<TARGET_FILE:dropin> hip
    ENVIRONMENT ROUTE=${CMAKE_CURRENT_BINARY_DIR}/libroute_${release}.so)
endforeach()
