/* IPCCACHE_DIR, where processes find each other. Its names are a released format:
 *
 *     BOOT-ID.sock   the socket of the process with identity ID (ID.new until it listens)
 *     BOOT-ID.live   its liveness page
 *     BOOT-ID.link   a symbolic link, named by a hash of a native handle, whose text is a locator
 *
 * BOOT differs between nodes, so that on a shared file system none takes another's files for dead.
 * It can also differ between containers on one node. A process that finds such a neighbour uses the
 * neighbour's BOOT beside its own: it writes its files under both, and looks under both. */
#ifndef IPCCACHE_IPC_DIR_H
#define IPCCACHE_IPC_DIR_H

#include "base/hash.h"

#include <ipccache.h>
#include <stdbool.h>
#include <sys/types.h>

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

/* Makes the directory if it is missing, and checks it. Notices that it has been replaced, or that
 * the process's user, and so the default directory, has changed. Most other calls fail until this
 * has succeeded. */
ipccache_status_t dir_open(void);
/* Sets the error for a file that could not be written. */
ipccache_status_t dir_write_error(int failure, const char *what);
/* Warns, once in a process, that the thread's last failure leaves memory untracked. */
void dir_warn_untracked(void);

/* A hash that names the directory in descriptors. 0 while it is not open. */
uint32_t dir_mark(void);
/* The mark that it has now, without making or opening it. */
uint32_t dir_peek_mark(void);
/* Whether that is the open directory's mark, under any BOOT that we use. */
bool dir_has_mark(uint32_t mark);
/* The mark of a directory that this process left when it changed its user; else 0. */
uint32_t dir_former_mark(void);

/* These give a registered fd, or -1 and errno. The first two make this process's files anew. */
int dir_listen(ino_t *inode);
int dir_create_page(void);
int dir_connect(uint64_t id);
int dir_open_file(uint64_t id, enum dir_file file, int flags);
/* Whether dir_connect()'s errno means that nobody listens there. */
bool dir_absent(int failure);
bool dir_has(uint64_t id, enum dir_file file);
/* False if the path of this process's file no longer leads to that inode, with at least that size.
 */
bool dir_is_intact(enum dir_file file, ino_t inode, size_t size);
void dir_remove(uint64_t id, enum dir_file file);

/* Visits each of this node's files once. Gives 0 or an errno. */
int dir_scan(void (*visit)(uint64_t id, enum dir_file file, void *arg), void *arg);

/* The link for a native handle has this id. It does not give the key away. */
uint64_t dir_link_id(struct hash128 handle_key);
/* Replaces any older link in one step. Gives 0 or an errno. */
int dir_link_write(uint64_t id, const struct locator *locator);
/* Gives 0 or an errno: ENOENT for none, EPROTO for text in another format. */
int dir_link_read(uint64_t id, struct locator *locator);
/* Whether there is a link, in any format, under every BOOT that we use. */
bool dir_link_exists(uint64_t id);
/* Whether one can be seen without opening the directory; true also if a shortage hides the answer.
 */
bool dir_peek_link(uint64_t id);
/* Removes it if it still leads to that owner and, unless `tag` is 0, to that tag. Gives 0, or the
 * errno of reading it. */
int dir_link_remove(uint64_t id, uint64_t owner, uint64_t tag);

#endif
