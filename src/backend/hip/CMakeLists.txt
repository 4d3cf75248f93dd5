target_sources(ipccache_objects PRIVATE device.c hip.c imitate.c ipc.c offsets.c runtime.c stream.c vmm.c)
target_sources(ipccache_tools PRIVATE tools.c)
