target_sources(ipccache_objects PRIVATE announce.c announcements.c create.c holders.c locate.c monitor/callback.c
  monitor/hooks.c monitor/poll.c own.c region.c repeat.c list.c revoke.c state.c)
