target_sources(ipccache_objects PRIVATE dmabuf.c drm.c ipc.c rocr.c socket.c)
