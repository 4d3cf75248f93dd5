target_sources(ipccache_objects PRIVATE bind.c copy.c device.c hsa.c ids.c ipc.c)
