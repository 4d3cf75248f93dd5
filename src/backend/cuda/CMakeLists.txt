target_sources(ipccache_objects PRIVATE
  context.c cuda.c driver.c gdr.c legacy.c memory.c peer.c pool.c shareable.c stream.c vmm.c)
target_sources(ipccache_tools PRIVATE tools.c)
