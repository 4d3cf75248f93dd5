/* IPCCACHE_DIR, where processes find each other. Its names are a released format:
 *
 *     BOOT-ID.sock   the socket of the process with identity ID (ID.new until it listens)
 *     BOOT-ID.live   its liveness page
 *     BOOT-ID.link   a symbolic link, named by a hash of a native handle, whose text is a locator
 *
 * BOOT differs between nodes, so that on a shared file system none takes another's for dead. */
#ifndef IPCCACHE_IPC_DIR_H
#define IPCCACHE_IPC_DIR_H

#include "base/hash.h"

#include <ipccache.h>
#include <stdbool.h>

enum dir_file {
    DIR_SOCKET,
    DIR_NEW_SOCKET,
    DIR_PAGE,
    DIR_LINK,
    DIR_FILE_KINDS
};

/* Where an export's owner and its tag are found. */
struct locator {
    uint64_t owner, tag;
    uint32_t slot, stamp;
};

/* Makes the directory if it is missing, and checks it. Notices that it has been replaced. The other
 * calls fail until this has succeeded. */
ipccache_status_t dir_open(void);
/* Warns, once in a process, that the thread's last failure leaves memory untracked. */
void dir_warn_untracked(void);
/* The same in all processes that share the directory. 0 while it is not open. */
uint32_t dir_mark(void);
/* The mark that it has now, without making or opening it. */
uint32_t dir_peek_mark(void);

/* These give a registered descriptor, or -1 and errno. */
int dir_listen(void);
int dir_connect(uint64_t id);
int dir_open_file(uint64_t id, enum dir_file file, int flags);
bool dir_has(uint64_t id, enum dir_file file);
void dir_remove(uint64_t id, enum dir_file file);
/* Whether dir_connect()'s errno means that nobody listens there. */
bool dir_absent(int failure);

/* Visits this node's files. Gives 0 or an errno. */
int dir_scan(void (*visit)(uint64_t id, enum dir_file file, void *arg), void *arg);

/* The link for a native handle has this id. It does not give the key away. */
uint64_t dir_link_id(struct hash128 handle_key);
/* Replaces any older link. Gives 0 or an errno. */
int dir_link_write(uint64_t id, const struct locator *locator);
/* Gives 0 or an errno: ENOENT for none, EPROTO for text in another format. */
int dir_link_read(uint64_t id, struct locator *locator);
/* Only if the link still leads to that owner and, unless it is 0, that tag. */
void dir_link_remove(uint64_t id, uint64_t owner, uint64_t tag);

#endif
