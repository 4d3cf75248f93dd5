# Unmodified Open MPI and UCX on the CUDA double. `./dev gpu` runs the same programs on a card.
# Labelled plain: UCX patches the memory calls, as the sanitizers do.
set(labels LABELS mpi native plain)
find_package(Python3 3.9 QUIET COMPONENTS Interpreter)

if(IPCCACHE_CUDA_MPI)
  # add_unmodified(NAME SOURCES file... LIBRARIES file...)
  #
  # It links to the double for its symbols, but has no path to it, and so runs on a card too.
  function(add_unmodified name)
    cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
    list(TRANSFORM arg_LIBRARIES PREPEND ${IPCCACHE_CUDA_MPI}/lib/)
    add_executable(${name} ${arg_SOURCES})
    target_include_directories(${name} PRIVATE ..)
    target_include_directories(${name} SYSTEM PRIVATE ${IPCCACHE_CUDA_MPI}/include)
    target_link_libraries(${name} PRIVATE
      ${arg_LIBRARIES} double_cuda Threads::Threads ${CMAKE_DL_LIBS})
    set_target_properties(${name} PROPERTIES SKIP_BUILD_RPATH ON)
    # As a RUNPATH, so that LD_LIBRARY_PATH can choose another release.
    target_link_options(${name} PRIVATE
      LINKER:--enable-new-dtags,-rpath,${IPCCACHE_CUDA_MPI}/lib LINKER:--allow-shlib-undefined)
    add_dependencies(${name} ipccache_cli ipccache_preload)
  endfunction()
  add_unmodified(mpi_job SOURCES buffer.c data.c main.c memory.c timing.c LIBRARIES libmpi.so)
  add_unmodified(ucx_hooks SOURCES hooks.c LIBRARIES libucm.so libucs.so)
  # UCX's hooks use libucs without naming it.
  target_link_options(ucx_hooks PRIVATE LINKER:--no-as-needed)
endif()

# add_mpi_test(NAME UNITTEST PREFIX)
function(add_mpi_test name unittest prefix)
  if(NOT Python3_FOUND)
    ipccache_skip_test(${name} "it needs Python 3.9" ${labels})
  elseif(NOT IPCCACHE_CUDA_MPI OR NOT prefix)
    ipccache_skip_test(${name} "it needs Open MPI 5 and UCX built with CUDA: run ./dev deps mpi"
      ${labels})
  else()
    ipccache_add_test(${name} COMMAND ${Python3_EXECUTABLE} -B -m unittest ${unittest}
      ${labels} TIMEOUT 600
      ENVIRONMENT PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR}:${PROJECT_SOURCE_DIR}/bench/gpu_checks
                  TEST_BUILD=${PROJECT_BINARY_DIR} TEST_MPI=${prefix})
  endif()
endfunction()

add_mpi_test(mpi_ucx test_mpi.Ucx "${IPCCACHE_CUDA_MPI}")
add_mpi_test(mpi_smcuda test_mpi.Smcuda "${IPCCACHE_CUDA_MPI}")
add_mpi_test(mpi_old_ucx test_mpi.OldUcx "${IPCCACHE_CUDA_MPI_OLD}")
add_mpi_test(ucx_memory_hooks test_mpi.Hooks "${IPCCACHE_CUDA_MPI}")
add_mpi_test(gpu_checks test_gpu_checks "${IPCCACHE_CUDA_MPI}")
set_tests_properties(gpu_checks PROPERTIES COST 100) # The longest test starts first.
