foreach(name evict formats parse poller range_tree repeat settings sweep wire_peers)
  ipccache_add_test(unit_${name} SOURCES ${name}.c LIBRARIES ipccache_internal LABELS unit
    TIMEOUT 600)
endforeach()
