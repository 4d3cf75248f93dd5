target_sources(ipccache_objects PRIVATE channel.c descriptor.c dir.c fetch.c page.c poller.c
                                        survey.c sweep.c)
