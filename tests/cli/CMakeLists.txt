# The programs as a user runs them: the ipccache command, the demo and the benchmarks.
ipccache_add_test(bench_verdict
  SOURCES verdict.c ${PROJECT_SOURCE_DIR}/bench/figure.c LIBRARIES ipccache_measure m)
target_include_directories(bench_verdict PRIVATE ${PROJECT_SOURCE_DIR}/bench)

add_executable(cli_actor actor.c)
target_link_libraries(cli_actor PRIVATE ipccache::ipccache ${CMAKE_DL_LIBS})
target_include_directories(cli_actor PRIVATE ${PROJECT_SOURCE_DIR}/src)

find_package(Python3 3.9 QUIET COMPONENTS Interpreter)

# add_program_test(NAME MODULE [NAME=value...] [LABELS label...])
function(add_program_test name module)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" LABELS)
  if(NOT Python3_FOUND)
    ipccache_skip_test(${name} "it needs Python 3.9")
    return()
  endif()
  ipccache_add_test(${name} COMMAND ${Python3_EXECUTABLE} -B -m unittest ${module}
    LABELS cli native ${arg_LABELS} TIMEOUT 300
    ENVIRONMENT PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR} TEST_CLI=$<TARGET_FILE:ipccache_cli>
                TEST_DOUBLE=$<TARGET_FILE:double_cuda> TEST_NM=${CMAKE_NM} ${arg_UNPARSED_ARGUMENTS})
endfunction()

add_program_test(cli_command test_command TEST_XPMEM=$<TARGET_FILE_DIR:double_xpmem>)
add_program_test(cli_ps test_ps TEST_ACTOR=$<TARGET_FILE:cli_actor>)
add_program_test(cli_ps_cuda_double test_ps_gpu TEST_ACTOR=$<TARGET_FILE:cli_actor>)
add_program_test(cli_ps_cuda test_ps_gpu TEST_ACTOR=$<TARGET_FILE:cli_actor> TEST_ON_GPU=1 LABELS gpu)
# A sanitized library cannot be preloaded into the system's shell.
add_program_test(cli_run test_run TEST_PRELOAD=$<TARGET_FILE:ipccache_preload> LABELS plain)
add_program_test(cli_runtimes test_runtimes TEST_MPICH=$<TARGET_FILE:route_as_mpich>
  TEST_MPICH_WITHOUT_GPU=$<TARGET_FILE:mpich_without_gpu> TEST_OTHER_UCX=$<TARGET_FILE:ucp_other>
  LABELS plain)
add_program_test(demo test_demo TEST_DEMO=$<TARGET_FILE:ipccache_demo>)
add_program_test(benchmarks test_benchmarks TEST_TARGETS=$<TARGET_FILE:ipccache_targets>
  TEST_HIP_DOUBLE=$<TARGET_FILE:double_hip70> TEST_LIBRARIES=$<TARGET_FILE_DIR:ipccache>)
if(IPCCACHE_HAVE_UCX_PEER)
  # UCX patches the memory calls, as the sanitizers do.
  add_program_test(benchmarks_ucx test_ucx TEST_TARGETS=$<TARGET_FILE:ipccache_targets>
    LABELS plain)
else()
  ipccache_skip_test(benchmarks_ucx "it needs UCX 1.22 built with CUDA" LABELS cli native plain)
endif()
