target_sources(ipccache_objects PRIVATE answer.c describe.c holders.c own.c presence.c publish.c
                                        record.c repeat.c revoke.c watch.c)
