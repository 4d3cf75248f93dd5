# The suites on ROCr with no HIP, and Debian's UCX on it.

# ROCr has one soname in every release, so what links to any of them runs on all.
file(GLOB rocr ${rocm_dir}/*/lib/libhsa-runtime64.so.1)
list(POP_BACK rocr rocr)
if(NOT rocr)
  return()
endif()

function(add_hsa_route name)
  add_library(${name} MODULE ${PROJECT_SOURCE_DIR}/tools/backend/hsa.c ${ARGN})
  target_link_libraries(${name} PRIVATE ${rocr} ${CMAKE_DL_LIBS})
  # Else the module would bring the release that it was linked with.
  set_target_properties(${name} PROPERTIES SKIP_BUILD_RPATH ON)
  add_dependencies(rocm_tests ${name})
endfunction()
add_hsa_route(route_hsa)
target_link_libraries(route_hsa PRIVATE route_hsa_objects)

set(rocr_headers ${PROJECT_BINARY_DIR}/tests/vendor_abi/hip_include)
if(EXISTS ${rocr_headers})
  add_hsa_route(route_hsa_header ../preload/route_hsa.c ../preload/headers.cpp)
  target_compile_definitions(route_hsa_header PRIVATE VENDOR_HEADER="ipccache/hsa.h")
  target_include_directories(route_hsa_header PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(route_hsa_header SYSTEM PRIVATE ${rocr_headers})
  target_link_libraries(route_hsa_header PRIVATE ipccache::ipccache)
endif()

set(ucp ${rocm_dir}/ucx/lib/libucp.so.0)
if(EXISTS ${ucp})
  add_executable(rocm_ucx)
  target_link_libraries(rocm_ucx PRIVATE rocm_ucx_objects ${ucp})
  target_link_options(rocm_ucx PRIVATE LINKER:--allow-shlib-undefined)
  add_dependencies(rocm_tests rocm_ucx)
endif()
# No network, and no module of this machine's own UCX.
# UCX's hooks on mmap would undo the simulator's, and its registration caches need them.
set(ucx_settings UCX_MODULES=rocm UCX_TLS=posix,rocm_copy,rocm_ipc UCX_MEM_EVENTS=n UCX_RCACHE_ENABLE=n
  UCX_ROCM_COPY_RCACHE=n UCX_MEMTYPE_CACHE=n UCX_RNDV_THRESH=1k UCX_RNDV_SCHEME=get_zcopy
  UCX_HANDLE_ERRORS=none UCX_ERROR_SIGNALS=)

set(preloaded $<TARGET_FILE:ipccache_cli> run)
foreach(variant IN LISTS variants)
  add_rocm_test(hsa_stress_${variant} ${variant}
    COMMAND $<TARGET_FILE:stress> hsa --verbose TIMEOUT 604800)
  if(variant STREQUAL rocm52) # The others need the free memory, which its ROCr does not tell.
    continue()
  endif()
  add_rocm_test(hsa_conformance_${variant} ${variant}
    COMMAND $<TARGET_FILE:conformance> hsa "!(${small_bar_test})")
  if(NOT variant STREQUAL rocm72) # There a fault can keep the library from undoing ROCr's leak.
    add_rocm_test(hsa_faults_${variant} ${variant}
      COMMAND $<TARGET_FILE:faults> hsa *_device_memory_*)
  endif()
  add_rocm_test(hsa_scenarios_${variant} ${variant} COMMAND $<TARGET_FILE:rocm_scenarios> hsa)
  add_rocm_test(hsa_particulars_${variant} ${variant}
    COMMAND $<TARGET_FILE:rocm_hsa> hsa "!(preloaded_*|*_no_path*)")
  add_rocm_test(hsa_lone_cards_${variant} ${variant}
    COMMAND $<TARGET_FILE:rocm_hsa> hsa *_no_path* *_same_device*
    ENVIRONMENT KFDSIM_PEERS=0 KFDSIM_SERIALS=0 KFDSIM_LARGE_BAR=0)
  add_rocm_test(hsa_preloaded_${variant} ${variant}
    COMMAND ${preloaded} $<TARGET_FILE:rocm_hsa> hsa preloaded_*)
  add_rocm_test(hsa_preloaded_lone_cards_${variant} ${variant}
    COMMAND ${preloaded} $<TARGET_FILE:rocm_hsa> hsa preloaded_*_second_card_*
    ENVIRONMENT KFDSIM_PEERS=0)
  add_rocm_test(hsa_dropin_${variant} ${variant} COMMAND ${preloaded} $<TARGET_FILE:dropin> hsa
    ENVIRONMENT ROUTE=$<TARGET_FILE:route_hsa>)
  if(TARGET route_hsa_header)
    add_rocm_test(hsa_header_${variant} ${variant} COMMAND $<TARGET_FILE:dropin> hsa calls_*
      ENVIRONMENT ROUTE=$<TARGET_FILE:route_hsa_header>)
  endif()

  # The memory is from ROCr, or from hipMalloc.
  foreach(kit hsa hip)
    if(TARGET rocm_ucx)
      add_rocm_test(ucx_${kit}_${variant} ${variant}
        COMMAND ${preloaded} $<TARGET_FILE:rocm_ucx> --verbose ${kit} ENVIRONMENT ${ucx_settings})
    else()
      ipccache_skip_test(ucx_${kit}_${variant} "UCX has not been fetched" LABELS rocm ${variant})
    endif()
  endforeach()
endforeach()
