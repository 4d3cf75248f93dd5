target_sources(ipccache_objects PRIVATE cache.c close.c closer.c keep.c trim.c evict.c fetch.c idle.c jobs.c lease.c miss.c
                                        owners.c peers.c pinned.c place.c reader.c room.c table.c)
