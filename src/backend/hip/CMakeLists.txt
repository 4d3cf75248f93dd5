target_sources(ipccache_objects PRIVATE
  addresses.c bind.c device.c dmabuf.c drm.c hip.c imitate.c import.c ipc.c event.c runtime.c socket.c
  stream.c vmm.c vmm_import.c)
