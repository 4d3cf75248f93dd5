target_sources(ipccache_objects PRIVATE api.c copy.c devices.c handles.c memory.c query.c)
