# The build tree has the installed layout, so `ipccache run` finds the preload library in both.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_BINDIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBDIR})
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})

# Every folder of the library adds its sources to ipccache_objects.
add_library(ipccache_objects OBJECT)
target_include_directories(ipccache_objects PUBLIC ${PROJECT_SOURCE_DIR}/include .)
target_include_directories(ipccache_objects SYSTEM PUBLIC
  ${IPCCACHE_UTHASH_INCLUDE_DIR} ${IPCCACHE_XXHASH_INCLUDE_DIR})
target_link_libraries(ipccache_objects PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
if(IPCCACHE_ASSERTS)
  target_compile_definitions(ipccache_objects PUBLIC IPCCACHE_ASSERTS)
else()
  target_compile_definitions(ipccache_objects PUBLIC $<$<CONFIG:Debug>:IPCCACHE_ASSERTS>)
endif()
set_target_properties(ipccache_objects PROPERTIES C_VISIBILITY_PRESET hidden)

# TLS descriptors cost a hit little more than initial-exec would, and cannot make a dlopen fail.
include(CheckCCompilerFlag)
check_c_compiler_flag(-mtls-dialect=gnu2 IPCCACHE_HAVE_TLS_GNU2)
if(IPCCACHE_HAVE_TLS_GNU2)
  target_compile_options(ipccache_objects PRIVATE -mtls-dialect=gnu2)
endif()

# A caller may have only 16 KiB of stack, of which lazy binding alone can take 3.
set(small_stack_options -fno-plt)
if(NOT IPCCACHE_SANITIZE)
  list(APPEND small_stack_options -Wframe-larger-than=2048)
endif()
target_compile_options(ipccache_objects PRIVATE ${small_stack_options})

add_subdirectory(base)
add_subdirectory(backend)
add_subdirectory(ipc)
add_subdirectory(import)
add_subdirectory(export)
add_subdirectory(fence)
add_subdirectory(runtime)
add_subdirectory(copy)
add_subdirectory(api)
add_subdirectory(compat)

include(${PROJECT_SOURCE_DIR}/cmake/Libraries.cmake)
add_subdirectory(compat/preload)
add_subdirectory(${PROJECT_SOURCE_DIR}/tools ${PROJECT_BINARY_DIR}/tools)
