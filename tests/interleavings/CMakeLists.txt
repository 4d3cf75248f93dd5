# Races between lock-free paths, each forced into one order.
add_executable(interleavings bias.c pause.c races.c)
target_link_libraries(interleavings PRIVATE conformance_harness)
ipccache_add_conformance(interleavings_host host PROGRAM interleavings)
