target_sources(ipccache_objects PRIVATE hash.c)
