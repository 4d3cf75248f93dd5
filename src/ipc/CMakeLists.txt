target_sources(ipccache_objects PRIVATE foreign.c channel.c descriptor.c dir.c dir_link.c dir_socket.c fence_page.c fetch.c instances.c link.c page.c ring.c
                                        page_writer.c parts.c poller.c presence.c survey.c sweep.c
                                        command_line.c listing.c)
