target_sources(ipccache_objects PRIVATE list.c loader.c)

# Uses only the public API.
add_library(ipccache_tools STATIC EXCLUDE_FROM_ALL tools_list.c)
target_include_directories(ipccache_tools PUBLIC ${PROJECT_SOURCE_DIR}/include ..)
target_link_libraries(ipccache_tools PUBLIC ipccache Threads::Threads ${CMAKE_DL_LIBS})

add_subdirectory(common)
add_subdirectory(cuda)
add_subdirectory(hip)
add_subdirectory(host)
add_subdirectory(ze)
