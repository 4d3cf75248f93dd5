/* This process's files in IPCCACHE_DIR: its socket, its liveness page and its handles' links. They
 * are made on first need, made again if something deletes them, and removed at exit.
 *
 * It has a lock of its own, which comes after the holder's and the owner's. */
#ifndef IPCCACHE_IPC_PRESENCE_H
#define IPCCACHE_IPC_PRESENCE_H

#include "ipc/channel.h"
#include "ipc/descriptor.h"
#include "ipc/dir.h"
#include "ipc/page_writer.h"

/* What is published about one export. It starts as zeros, and only presence.c looks inside. */
struct presence_entry {
    struct locator locator; /* its owner is 0 if the export is untracked */
    uint64_t link_id;       /* 0 if it has no link */
    uint64_t losses;        /* presence.losses when it was published */
    bool missing;           /* its tag or its link could not be written, or its link was deleted */
    bool self_contained;
    struct presence_entry *prev, *next;
};

/* An accepted connection. */
struct presence_peer {
    struct channel channel;
    struct page_reader reader;
};

/* Makes the socket, or makes it again. The poller's object for it is NULL. */
ipccache_status_t presence_listen(void);
/* Makes again whatever is missing of the socket and the page. Keeps the thread's last error. */
void presence_check(void);
/* For a holder that has not found an owner. It passes its descriptor's mark or its handle's
 * link_id, and 0 for the other. May open the directory, and the holder then has to look again. If
 * this process cannot use the directory, this fails with the cause in two cases: the memory is not
 * self-contained, or its owner is in that directory and would overlook an untracked mapping. */
ipccache_status_t presence_explain_absence(uint32_t mark, uint64_t link_id, bool self_contained);
/* Counts the reasons for which others must be able to find this process. While there is one, the
 * service thread checks the files each second. Each tracked export is counted here already. */
void presence_hold(void);
void presence_release(void);
uint64_t presence_serve(uint64_t now);
/* At exit. False if the lock is stuck, which leaves the files to be swept. */
bool presence_remove(void);

/* Sets the descriptor's tag in the page, and marks the descriptor as tracked. For self-contained
 * memory these two succeed even if they cannot write, with a warning. */
ipccache_status_t presence_publish(struct presence_entry *entry, struct descriptor *descriptor);
ipccache_status_t presence_publish_link(struct presence_entry *entry, struct hash128 handle_key);
/* A link beside the entry's own, for a handle that opens without it. `link` starts as zeros. */
ipccache_status_t presence_publish_further_link(const struct presence_entry *entry,
                                                struct presence_entry *link, struct hash128 key);
void presence_withdraw_further_link(struct presence_entry *entry, struct presence_entry *link);
/* Clears the tag, with a fence, and removes the link. */
void presence_withdraw(struct presence_entry *entry);
/* A handle's bytes can pass from one copy of the library to another, and only the link says who
 * gave them out last. So a process with several copies has no hints. */
void presence_withdraw_hints(void);
/* Whether a holder in this directory may have looked for that export, and not found it. */
bool presence_was_missing(const struct presence_entry *entry);

/* Gives 0 or an errno: EAGAIN if no connection is waiting. After any other failure the connection
 * is left waiting, and the poller ignores it until the next call. peer is NULL for lack of memory.
 */
int presence_accept(struct presence_peer *peer);
/* The peer has sent an ATTACH, and so will open no later liveness page. */
void presence_peer_has_page(struct presence_peer *peer);
void presence_peer_close(struct presence_peer *peer);

#endif
