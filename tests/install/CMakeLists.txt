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
