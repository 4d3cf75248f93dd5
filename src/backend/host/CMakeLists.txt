target_sources(ipccache_objects PRIVATE host.c plain.c)
target_sources(ipccache_tools PRIVATE tools.c)
