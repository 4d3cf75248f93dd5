# The Python package. `pip install .` builds all of it. A build with the tests compiles only the
# token's parser, and describes the rest for clang-tidy.
enable_language(CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

# Apart, for its fuzzer.
add_library(ipccache_token STATIC loans/token.cpp)
target_include_directories(ipccache_token PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_include_directories(ipccache_token SYSTEM PRIVATE ${IPCCACHE_XXHASH_INCLUDE_DIR})
target_compile_features(ipccache_token PUBLIC cxx_std_17)

add_library(ipccache_loans STATIC
  loans/fences.cpp loans/hold.cpp loans/inherit.cpp loans/layout.cpp loans/link.cpp loans/owner.cpp
  loans/reaper.cpp loans/returns.cpp loans/staging.cpp)
target_link_libraries(ipccache_loans PUBLIC ipccache_token ipccache Threads::Threads)

set(binding binding/dlpack.cpp binding/holder.cpp binding/module.cpp binding/owner.cpp)
if(NOT SKBUILD)
  set_target_properties(ipccache_loans PROPERTIES EXCLUDE_FROM_ALL ON)
  file(GLOB headers ${IPCCACHE_DEPS}/conda/lint/include/python3*
                    ${IPCCACHE_DEPS}/conda/lint/lib/python3*/site-packages/nanobind/include)
  add_library(ipccache_binding OBJECT EXCLUDE_FROM_ALL ${binding})
  target_include_directories(ipccache_binding SYSTEM PRIVATE ${headers})
  target_link_libraries(ipccache_binding PRIVATE ipccache_loans)
  return()
endif()

find_package(Python 3.9 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
nanobind_add_module(_native NB_SUPPRESS_WARNINGS NOMINSIZE ${binding})
target_link_libraries(_native PRIVATE ipccache_loans)
# If it loaded the system's libstdc++, a framework that is imported later could not have its own.
include(CheckLinkerFlag)
check_linker_flag(CXX -static-libstdc++ IPCCACHE_HAVE_STATIC_LIBSTDCXX)
if(IPCCACHE_HAVE_STATIC_LIBSTDCXX)
  target_link_options(_native PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL)
endif()
set_property(TARGET nanobind-static APPEND PROPERTY COMPILE_OPTIONS -w)

# The loader goes by a library's name before it searches, so a libipccache.so.1 that the process has
# already is used in place of this one. A wheel cannot have links, so the file has that very name.
set_target_properties(ipccache PROPERTIES VERSION ${PROJECT_VERSION_MAJOR})
set_target_properties(_native PROPERTIES INSTALL_RPATH $ORIGIN/lib)
set_target_properties(ipccache_cli PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
install(TARGETS _native LIBRARY DESTINATION ipccache)
install(TARGETS ipccache ipccache_preload ipccache_cli
        LIBRARY DESTINATION ipccache/lib NAMELINK_SKIP RUNTIME DESTINATION ipccache/bin)
