target_sources(ipccache_objects PRIVATE copy.c routes.c)
