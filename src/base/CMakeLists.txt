target_sources(ipccache_objects PRIVATE callbacks.c chain.c clock.c error.c fd.c fork.c gate.c hash.c history.c log.c membarrier.c parse.c process.c range_tree.c
                                        sealed_file.c settings.c packet.c tally.c wait.c)
