foreach(name chunks evict formats parse poller range_tree repeat ring sealed_file settings sweep
             wire_peers)
  ipccache_add_test(unit_${name} SOURCES ${name}.c LIBRARIES ipccache_internal LABELS unit
    TIMEOUT 600)
endforeach()
target_link_options(unit_sealed_file PRIVATE LINKER:--wrap=memfd_create)
target_link_options(unit_wire_peers PRIVATE LINKER:--wrap=recvmsg)
ipccache_add_test(unit_loan_formats SOURCES loan_formats.cpp LIBRARIES ipccache_token ipccache::ipccache
  LABELS unit)

# It replaces malloc, as the sanitizers do.
ipccache_add_test(unit_fork SOURCES fork.c LIBRARIES Threads::Threads ${CMAKE_DL_LIBS}
  LABELS unit plain ENVIRONMENT GLIBC_TUNABLES=glibc.rtld.optional_static_tls=0)
set_target_properties(unit_fork PROPERTIES ENABLE_EXPORTS ON C_VISIBILITY_PRESET default)
target_include_directories(unit_fork
  PRIVATE $<TARGET_PROPERTY:ipccache,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_definitions(unit_fork PRIVATE LIBRARY_PATH="$<TARGET_FILE:ipccache>")
add_dependencies(unit_fork ipccache)

ipccache_add_test(unit_instances SOURCES instances.c LIBRARIES ipccache_static LABELS unit)
target_compile_definitions(unit_instances PRIVATE LIBRARY_PATH="$<TARGET_FILE:ipccache>")
add_dependencies(unit_instances ipccache)
