target_sources(ipccache_objects PRIVATE
  api.c backend.c context.c events.c habits.c handle.c holder.c imports.c owner.c stream.c)
