target_sources(ipccache_objects PRIVATE calls.c opened.c)
