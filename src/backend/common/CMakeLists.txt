target_sources(ipccache_objects PRIVATE chunks.c layout.c windows.c)
