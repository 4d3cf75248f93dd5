target_sources(ipccache_objects PRIVATE host.c memfd.c plain.c xpmem.c)
