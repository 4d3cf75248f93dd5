# The product as its users get it. An instrumented build is not that: it needs its tools' runtimes.
if(IPCCACHE_SANITIZE OR IPCCACHE_COVERAGE)
  return()
endif()

ipccache_add_test(install_header SOURCES header.c LIBRARIES ipccache::ipccache)

set(here ${CMAKE_CURRENT_SOURCE_DIR})
ipccache_add_test(install_symbols
  COMMAND ${here}/symbols.sh $<TARGET_FILE:ipccache> $<TARGET_FILE:ipccache_static>
  ENVIRONMENT NM=${CMAKE_NM} READELF=${CMAKE_READELF})

find_program(IPCCACHE_PKG_CONFIG pkg-config)
if(IPCCACHE_PKG_CONFIG)
  ipccache_add_test(install_tree LABELS native TIMEOUT 300
    COMMAND ${here}/consume.sh build ${PROJECT_BINARY_DIR}
    ENVIRONMENT CC=${CMAKE_C_COMPILER} CXX=${CMAKE_CXX_COMPILER} CMAKE_GENERATOR=${CMAKE_GENERATOR})
else()
  ipccache_skip_test(install_tree "pkg-config is missing")
endif()

add_executable(install_dlopen dlopen.c dlopen_other.cpp)
target_include_directories(install_dlopen PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_compile_options(install_dlopen PRIVATE -pedantic-errors -Wconversion)
target_link_libraries(install_dlopen PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(install_dlopen PROPERTIES
  C_STANDARD 99 C_EXTENSIONS OFF CXX_STANDARD 11 CXX_EXTENSIONS OFF)
ipccache_add_test(install_dlopen LABELS native ENVIRONMENT CC=${CMAKE_C_COMPILER}
  COMMAND ${here}/dlopen.sh $<TARGET_FILE:install_dlopen> $<TARGET_FILE:ipccache>)

find_program(IPCCACHE_AUTOMAKE automake)
find_program(IPCCACHE_MAKE make)
if(IPCCACHE_PKG_CONFIG AND IPCCACHE_AUTOMAKE AND IPCCACHE_MAKE)
  ipccache_add_test(install_autoconf LABELS native TIMEOUT 300 ENVIRONMENT CC=${CMAKE_C_COMPILER}
    COMMAND ${here}/autoconf.sh ${PROJECT_BINARY_DIR})
  set_tests_properties(install_autoconf PROPERTIES COST 100) # It is long, so it starts first.
else()
  ipccache_skip_test(install_autoconf "automake, make or pkg-config is missing")
endif()
