# The suites on AMD's real runtimes. A variant is a release, and an IPC mode if not its default.

# Other presets do not build these, but lint needs their compile commands.
add_executable(rocm_scenarios EXCLUDE_FROM_ALL pinning.c scenarios.c)
target_link_libraries(rocm_scenarios PRIVATE conformance_harness)
add_executable(rocm_hsa EXCLUDE_FROM_ALL hsa.c hsa_beside_hip.c hsa_preloaded.c)
target_link_libraries(rocm_hsa PRIVATE conformance_harness)
set_target_properties(rocm_hsa PROPERTIES ENABLE_EXPORTS ON)
add_library(rocm_ucx_objects OBJECT EXCLUDE_FROM_ALL ucx.c ../preload/program.c)
target_link_libraries(rocm_ucx_objects PUBLIC conformance_harness)
add_library(route_hsa_objects OBJECT EXCLUDE_FROM_ALL ../preload/route_hsa.c)
target_include_directories(route_hsa_objects PUBLIC ${PROJECT_SOURCE_DIR}
  ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
foreach(major 5 6 7)
  add_library(rocm_plain${major} OBJECT EXCLUDE_FROM_ALL facts.c plain.c plain_rig.c)
  target_compile_definitions(rocm_plain${major} PRIVATE HIP_MAJOR=${major})
  target_include_directories(rocm_plain${major} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(rocm_plain${major} PUBLIC ipccache_child)
  target_include_directories(rocm_plain${major} SYSTEM PRIVATE ${IPCCACHE_UTHASH_INCLUDE_DIR})
endforeach()

if(NOT IPCCACHE_ROCM)
  return()
endif()
find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)
set(variants
  rocm52 rocm60 rocm61 rocm63 rocm63_dmabuf rocm64 rocm64_dmabuf rocm72 rocm72_legacy)

add_custom_target(rocm_tests ALL)
add_dependencies(rocm_tests ipccache_targets conformance stress dropin ipccache_cli rocm_scenarios
  rocm_hsa faults)
add_dependencies(conformance kfdsim_driver)
add_dependencies(stress kfdsim_driver)

# add_rocm_test(NAME VARIANT COMMAND word... [ENVIRONMENT NAME=value...] [TIMEOUT seconds])
function(add_rocm_test name variant)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" TIMEOUT "COMMAND;ENVIRONMENT")
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 1800)
  endif()
  ipccache_add_test(${name} COMMAND ${PROJECT_BINARY_DIR}/kfdsim ${variant} ${arg_COMMAND}
    LABELS rocm ${variant} ENVIRONMENT ${arg_ENVIRONMENT} TIMEOUT ${arg_TIMEOUT} LOAD 4)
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

  string(SUBSTRING ${release} 4 1 major)
  add_executable(plain_${release})
  target_link_libraries(plain_${release}
    PRIVATE rocm_plain${major} ${rocm_dir}/${hip} Threads::Threads ${CMAKE_DL_LIBS})
  target_link_options(plain_${release} PRIVATE LINKER:--allow-shlib-undefined)
  add_dependencies(rocm_tests route_${release} plain_${release})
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
  if(NOT release STREQUAL rocm52) # Its threads hang there while they allocate and fill buffers.
    add_rocm_test(stress_${variant} ${variant} ${stress})
    add_rocm_test(stress_${variant}_preempt ${variant} ${stress} ENVIRONMENT KFDSIM_PREEMPT=1)
  endif()

  add_rocm_test(preload_${variant} ${variant}
    COMMAND $<TARGET_FILE:ipccache_cli> run $<TARGET_FILE:dropin> hip
    ENVIRONMENT ROUTE=${CMAKE_CURRENT_BINARY_DIR}/libroute_${release}.so)

  if(variant STREQUAL rocm72) # It needs the most of its loader.
    add_rocm_test(benchmarks_${variant} ${variant} COMMAND $<TARGET_FILE:ipccache_targets> --quick hip
      ENVIRONMENT IPCCACHE_BACKEND=hip)
  endif()

  set(scenarios COMMAND $<TARGET_FILE:rocm_scenarios> hip)
  add_rocm_test(scenarios_${variant} ${variant} ${scenarios})
  add_rocm_test(scenarios_${variant}_preempt ${variant} ${scenarios} *again* *background*
    ENVIRONMENT KFDSIM_PREEMPT=1)

  # It starts a machine for each run.
  set(plain LABELS rocm ${variant} TIMEOUT 1800
    COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/plain.py
            ${PROJECT_BINARY_DIR} ${variant})
  ipccache_add_test(plain_${variant} ${plain})
  ipccache_add_test(plain_${variant}_preempt ${plain} --races ENVIRONMENT KFDSIM_PREEMPT=1)
endforeach()

include(hsa.cmake)
