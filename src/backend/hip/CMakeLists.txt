target_sources(ipccache_objects PRIVATE
  addresses.c bind.c counters.c device.c hip.c imitate.c import.c ipc.c event.c runtime.c
  stream.c vmm.c vmm_import.c)
