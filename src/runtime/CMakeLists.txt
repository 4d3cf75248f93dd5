target_sources(ipccache_objects PRIVATE foreign.c acquire.c fences.c keep.c lifecycle.c own.c peers.c pending.c reclaim.c ref.c request.c service.c)
