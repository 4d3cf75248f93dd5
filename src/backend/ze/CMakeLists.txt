target_sources(ipccache_objects PRIVATE
  api.c backend.c context.c events.c quirks.c handle.c holder.c imports.c owner.c reuse.c stream.c)
