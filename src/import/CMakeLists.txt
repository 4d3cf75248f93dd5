target_sources(ipccache_objects PRIVATE
  alias.c attach.c bias.c cache.c closer.c context.c entry.c evict.c idle.c lease.c miss.c notice.c owner.c
  exits.c peers.c release.c replace.c report.c room.c thread.c trim.c)
