target_sources(ipccache_objects PRIVATE acquire.c lifecycle.c pending.c reclaim.c service.c)
