# The vendor-signature headers, the C++ header and the preload library.
set(preload LD_PRELOAD=$<TARGET_FILE:ipccache_preload>)
# ASan wants to be the first library loaded, which matters only if another replaces malloc. And its
# leak check guesses the size of a loaded module's thread-local block, and can crash on the guess.
set(asan ASAN_OPTIONS=verify_asan_link_order=0:intercept_tls_get_addr=0)

ipccache_add_test(dropin_raii SOURCES raii.cpp LIBRARIES ipccache::ipccache LABELS dropin)

# ---- Whole programs ----

add_library(preload_neighbour SHARED neighbour.c)
add_library(preload_plugin MODULE neighbour.c)
target_compile_definitions(preload_plugin PRIVATE neighbour_dlsym=plugin_dlsym)
ipccache_add_test(preload_guest SOURCES guest.c LIBRARIES preload_neighbour ${CMAKE_DL_LIBS}
  LABELS dropin ENVIRONMENT ${preload} ${asan})
target_compile_definitions(preload_guest PRIVATE PLUGIN="$<TARGET_FILE:preload_plugin>")
add_dependencies(preload_guest preload_plugin ipccache_preload)

ipccache_add_test(preload_polling SOURCES polling.c
  LIBRARIES double_cuda ipccache::ipccache ipccache_child ${CMAKE_DL_LIBS}
  LABELS dropin native ENVIRONMENT ${preload} ${asan})
target_include_directories(preload_polling PRIVATE ${PROJECT_SOURCE_DIR}/tests)
add_library(ucm_stand_in MODULE neighbour.c)
target_compile_definitions(preload_polling PRIVATE LIBUCM="$<TARGET_FILE:ucm_stand_in>")
add_dependencies(preload_polling ipccache_preload ucm_stand_in)

add_executable(preload_unmodified unmodified.c)
target_link_libraries(preload_unmodified PRIVATE double_cuda)
add_library(preload_two_layers SHARED two_layers.c)
target_link_libraries(preload_two_layers PRIVATE ${CMAKE_DL_LIBS})
add_executable(preload_layered two_layers.c)
target_compile_definitions(preload_layered PRIVATE PROGRAM)
target_link_libraries(preload_layered PRIVATE preload_two_layers cudart_shared_double double_cuda)
ipccache_add_test(preload_programs LABELS dropin native plain
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/programs.sh $<TARGET_FILE:ipccache_preload>
          $<TARGET_FILE:preload_unmodified> $<TARGET_FILE:preload_neighbour>
          $<TARGET_FILE:preload_layered>)

# ---- The same tests by every route to a vendor ----

add_executable(dropin calls.c copies.c keeping.c memory.c program.c unmap.c)
target_link_libraries(dropin PRIVATE conformance_harness)
add_dependencies(dropin ipccache_preload)

add_library(cudart_static_double STATIC cudart.c)
set_target_properties(cudart_static_double PROPERTIES C_VISIBILITY_PRESET hidden)
add_library(cudart_shared_double SHARED cudart.c)

# add_route(NAME KIT DRIVER|RUNTIME|HIP LIBRARY [DOUBLE target] [HEADERS folder] [GPU])
#
# Builds route.c against LIBRARY, and tests it on DOUBLE and, with GPU, on the machine's driver.
# With HEADERS, the vendor's, the route goes through our header; else it runs under the preload.
function(add_route name kit api library)
  cmake_parse_arguments(PARSE_ARGV 4 arg GPU "DOUBLE;HEADERS" "")
  if(DEFINED arg_HEADERS AND NOT arg_HEADERS)
    ipccache_skip_test(${name} "no ${kit} headers" LABELS dropin)
    return()
  endif()
  set(route route_${name})
  add_library(${route} MODULE route.c)
  target_compile_definitions(${route} PRIVATE ROUTE_${api})
  target_link_libraries(${route} PRIVATE ${library} ${CMAKE_DL_LIBS})
  add_dependencies(dropin ${route})
  set(options ENVIRONMENT ROUTE=$<TARGET_FILE:${route}> ${asan})
  if(arg_HEADERS)
    target_compile_definitions(${route} PRIVATE
      __HIP_PLATFORM_AMD__ VENDOR_HEADER="ipccache/${kit}.h")
    target_sources(${route} PRIVATE headers.cpp)
    target_include_directories(${route} SYSTEM PRIVATE ${arg_HEADERS})
    target_link_libraries(${route} PRIVATE ipccache::ipccache)
    list(APPEND options PATTERNS calls_*)
  else()
    list(APPEND options ${preload})
    if(arg_DOUBLE STREQUAL double_hip70)
      list(APPEND options WHEEL_ROUTE=$<TARGET_FILE:route_wheel>)
    endif()
  endif()
  if(arg_DOUBLE)
    ipccache_add_conformance(${name} ${kit} PROGRAM dropin DOUBLE ${arg_DOUBLE} ${options})
  endif()
  if(arg_GPU)
    ipccache_add_conformance(${name}_gpu ${kit} PROGRAM dropin ${options} LABELS plain)
  endif()
endfunction()

find_path(IPCCACHE_CUDART_INCLUDE_DIR crt/host_defines.h NO_CMAKE_FIND_ROOT_PATH
  HINTS ${IPCCACHE_CUDA_INCLUDE_DIR})
add_route(preload_driver cuda DRIVER double_cuda DOUBLE double_cuda GPU)
add_route(preload_cudart_static cuda RUNTIME cudart_static_double DOUBLE double_cuda)
add_route(preload_cudart_shared cuda RUNTIME cudart_shared_double DOUBLE double_cuda)
add_route(header_driver cuda DRIVER double_cuda DOUBLE double_cuda GPU
  HEADERS ${IPCCACHE_CUDART_INCLUDE_DIR})
add_route(header_cudart cuda RUNTIME cudart_static_double DOUBLE double_cuda
  HEADERS ${IPCCACHE_CUDART_INCLUDE_DIR})

find_library(IPCCACHE_CUDART_STATIC_LIBRARY cudart_static PATH_SUFFIXES lib64 lib
  HINTS ${IPCCACHE_CUDA_INCLUDE_DIR}/..)
if(IPCCACHE_CUDART_STATIC_LIBRARY AND IPCCACHE_CUDART_INCLUDE_DIR AND NOT CMAKE_CROSSCOMPILING)
  add_route(preload_cudart cuda RUNTIME "${IPCCACHE_CUDART_STATIC_LIBRARY};rt" GPU)
  add_route(header_cudart_real cuda RUNTIME "${IPCCACHE_CUDART_STATIC_LIBRARY};rt" GPU
    HEADERS ${IPCCACHE_CUDART_INCLUDE_DIR})
else()
  ipccache_skip_test(preload_cudart_gpu "no CUDA toolkit" LABELS dropin gpu)
endif()

add_library(route_wheel MODULE route.c)
target_compile_definitions(route_wheel PRIVATE ROUTE_HIP)
target_link_libraries(route_wheel PRIVATE double_hip_wheel)
add_dependencies(dropin route_wheel)
foreach(release 70 dev)
  add_route(preload_hip${release} hip HIP double_hip${release} DOUBLE double_hip${release})
endforeach()
set(hip_headers ${PROJECT_BINARY_DIR}/tests/vendor_abi/hip_include)
if(NOT EXISTS ${hip_headers})
  set(hip_headers NOTFOUND)
endif()
add_route(header_hip hip HIP double_hip70 DOUBLE double_hip70 HEADERS ${hip_headers})

# ---- With the library's clock stopped ----

add_executable(dropin_waits program.c waits.c)
target_link_libraries(dropin_waits PRIVATE conformance_harness ${CMAKE_DL_LIBS})
add_dependencies(dropin_waits ipccache_preload route_preload_driver)
ipccache_add_conformance(preload_waits cuda PROGRAM dropin_waits DOUBLE double_cuda
  ENVIRONMENT ROUTE=$<TARGET_FILE:route_preload_driver> ${preload} ${asan})

# ---- Routes that the preload library takes for an MPI runtime ----

add_executable(dropin_runtimes program.c runtimes.c)
target_link_libraries(dropin_runtimes PRIVATE conformance_harness)
add_dependencies(dropin_runtimes ipccache_preload)

# add_runtime(NAME FILE KIT DRIVER|RUNTIME|HIP LIBRARY DOUBLE VARIABLE=off [SOURCE...])
function(add_runtime name file kit api library double setting)
  add_library(route_${name} MODULE route.c ${ARGN})
  target_compile_definitions(route_${name} PRIVATE ROUTE_${api})
  # The runtimes check each call's result, so they make no tail call.
  target_compile_options(route_${name} PRIVATE -fno-optimize-sibling-calls)
  target_link_libraries(route_${name} PRIVATE ${library})
  set_target_properties(route_${name} PROPERTIES PREFIX "" OUTPUT_NAME ${file})
  add_dependencies(dropin_runtimes route_${name})
  string(REGEX REPLACE "=.*" "" variable ${setting})
  ipccache_add_conformance(preload_${name} ${kit} PROGRAM dropin_runtimes DOUBLE ${double}
    ENVIRONMENT ROUTE=$<TARGET_FILE:route_${name}> RUNTIME_VARIABLE=${variable} ${setting}
                ${preload} ${asan})
endfunction()

set(mpich_off MPIR_CVAR_CH4_IPC_GPU_HANDLE_CACHE=disabled)
add_runtime(as_ucx libuct_cuda_route cuda DRIVER double_cuda double_cuda UCX_CUDA_IPC_CACHE=n)
add_runtime(as_mpich libmpi_cuda_route cuda RUNTIME cudart_shared_double double_cuda ${mpich_off}
  mpich.c)
add_runtime(as_mpich_hip libmpi_hip_route hip HIP double_hip70 double_hip70 ${mpich_off} mpich.c)

add_library(mpich_without_gpu MODULE mpich.c)
add_library(ucp_other MODULE other_ucx.c)
