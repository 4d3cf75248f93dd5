# Every folder of the library adds its sources to ipccache_objects.
add_library(ipccache_objects OBJECT)
target_include_directories(ipccache_objects PUBLIC ${PROJECT_SOURCE_DIR}/include .)
target_link_libraries(ipccache_objects PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(ipccache_objects PROPERTIES C_VISIBILITY_PRESET hidden)

add_subdirectory(base)

add_library(ipccache SHARED)
add_library(ipccache::ipccache ALIAS ipccache)
target_link_libraries(ipccache PRIVATE ipccache_objects)
target_include_directories(ipccache PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_options(ipccache PRIVATE LINKER:-z,nodelete)
set_target_properties(ipccache PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 1)

# The same code with its inner functions in reach, for the ipccache command and the unit tests.
add_library(ipccache_internal STATIC)
target_link_libraries(ipccache_internal PUBLIC ipccache_objects)
