# Each vendor as a program uses it directly. It calls only the library's public API.
add_library(ipccache_tools STATIC EXCLUDE_FROM_ALL
  backend/cuda.c backend/hip.c backend/host.c backend/hsa.c backend/list.c backend/ze.c)
target_include_directories(ipccache_tools PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(ipccache_tools PUBLIC ipccache Threads::Threads ${CMAKE_DL_LIBS})

add_library(ipccache_child STATIC child.c)
target_include_directories(ipccache_child PUBLIC ${PROJECT_SOURCE_DIR})

# What the command shares with the benchmarks.
add_library(ipccache_measure STATIC
  json.c options.c table.c text.c
  measure/batch.c measure/subject.c measure/system.c measure/timer.c measure/vendor.c)
target_link_libraries(ipccache_measure PUBLIC ipccache_child ipccache_tools ipccache ipccache_internal)
# Public calls must go through the shared library, as a user's do, so it has to come before
# ipccache_internal. CMake reorders libraries, but puts options first.
target_link_options(ipccache_measure INTERFACE
  LINKER:--push-state,--no-as-needed $<TARGET_LINKER_FILE:ipccache> LINKER:--pop-state)

add_executable(ipccache_cli bench.c info.c main.c processes.c ps.c run.c trim.c
  ps/accounts.c ps/command_lines.c ps/json.c ps/tables.c)
target_link_libraries(ipccache_cli PRIVATE ipccache_measure ipccache_runtimes)
set_target_properties(ipccache_cli PROPERTIES OUTPUT_NAME ipccache)
# The build tree can be moved too.
set_target_properties(ipccache_cli PROPERTIES BUILD_RPATH_USE_ORIGIN ON)
