target_sources(ipccache_objects PRIVATE handles.c signal.c table.c views.c watch.c)
