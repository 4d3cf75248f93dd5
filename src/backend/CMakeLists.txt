target_sources(ipccache_objects PRIVATE list.c loader.c range.c)

add_subdirectory(common)
add_subdirectory(cuda)
add_subdirectory(hip)
add_subdirectory(host)
add_subdirectory(hsa)
add_subdirectory(rocr)
add_subdirectory(ze)
