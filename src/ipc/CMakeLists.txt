target_sources(ipccache_objects PRIVATE channel.c descriptor.c dir.c fetch.c instances.c page.c
                                        page_writer.c parts.c poller.c presence.c survey.c sweep.c)
