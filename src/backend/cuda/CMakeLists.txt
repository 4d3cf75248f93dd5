target_sources(ipccache_objects PRIVATE
  context.c counters.c cuda.c driver.c gdr.c helper.c legacy.c events.c memory.c peer.c pool.c pool_import.c
  pool_free.c pool_list.c pool_lock.c shareable.c stream.c vmm.c)
