target_sources(ipccache_objects PRIVATE host.c memfd.c pages.c plain.c xpmem.c)
