target_sources(ipccache_objects PRIVATE host.c plain.c)
