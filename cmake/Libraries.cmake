# The three libraries that are made of ipccache_objects.
set(version_script ${PROJECT_SOURCE_DIR}/src/libipccache.map)
add_library(ipccache SHARED)
add_library(ipccache::ipccache ALIAS ipccache)
target_link_libraries(ipccache PRIVATE ipccache_objects)
target_include_directories(ipccache PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
# nodelete: the library's threads and thread-exit handlers outlive a dlclose.
target_link_options(ipccache PRIVATE LINKER:-z,nodelete LINKER:--version-script=${version_script})
set_target_properties(ipccache PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${version_script})

# For speed only, so a linker that cannot insert a section goes without.
set(miss_order ${PROJECT_SOURCE_DIR}/src/miss_order.txt)
set(miss_script ${CMAKE_CURRENT_BINARY_DIR}/miss_order.ld)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${miss_order})
file(STRINGS ${miss_order} lines REGEX "^[^#]")
string(REGEX REPLACE "([a-z0-9_]+)[ ;]?" "  *(.text.\\1 .text.\\1.*)\n" sections "${lines}")
file(CONFIGURE OUTPUT ${miss_script}
  CONTENT "SECTIONS { .text.miss : {\n${sections}} } INSERT BEFORE .text;\n")
include(CheckLinkerFlag)
check_linker_flag(C LINKER:-T,${miss_script} IPCCACHE_HAVE_LINKER_INSERT)
if(IPCCACHE_HAVE_LINKER_INSERT)
  target_compile_options(ipccache_objects PRIVATE -ffunction-sections)
  target_link_options(ipccache PRIVATE LINKER:-T,${miss_script})
  set_property(TARGET ipccache APPEND PROPERTY LINK_DEPENDS ${miss_script})
endif()

# The archive holds one object in which only the API is global, so that no inner name can clash
# with a program's. objcopy can do that to machine code only, hence no link-time optimisation.
target_compile_options(ipccache_objects PRIVATE -fno-lto)
set_target_properties(ipccache_objects PROPERTIES INTERPROCEDURAL_OPTIMIZATION OFF)
add_custom_command(OUTPUT ipccache.o
  COMMAND ${CMAKE_LINKER} -r -o ipccache.o $<TARGET_OBJECTS:ipccache_objects>
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden ipccache.o
  DEPENDS ipccache_objects $<TARGET_OBJECTS:ipccache_objects>
  COMMAND_EXPAND_LISTS VERBATIM)
add_library(ipccache_static STATIC ${CMAKE_CURRENT_BINARY_DIR}/ipccache.o)
add_library(ipccache::static ALIAS ipccache_static)
target_link_libraries(ipccache_static INTERFACE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(ipccache_static INTERFACE LINKER:-z,nodelete)
target_include_directories(ipccache_static
  INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
set_target_properties(ipccache_static PROPERTIES
  OUTPUT_NAME ipccache EXPORT_NAME static LINKER_LANGUAGE C)

# The same code with its inner functions in reach, for the ipccache command and the unit tests.
add_library(ipccache_internal STATIC)
target_link_libraries(ipccache_internal PUBLIC ipccache_objects)
