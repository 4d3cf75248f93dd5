target_sources(ipccache_objects PRIVATE api.c callbacks.c copy.c devices.c fences.c foreign.c handles.c memory.c query.c
                                        regions.c)

# Packing a ref's fields into vectors only delays the release that reads them back.
set_source_files_properties(handles.c TARGET_DIRECTORY ipccache_objects
                            PROPERTIES COMPILE_OPTIONS -fno-tree-slp-vectorize)
