/* The owner's side of the liveness page. Its user provides the lock, and starts it as zeros. */
#ifndef IPCCACHE_IPC_PAGE_WRITER_H
#define IPCCACHE_IPC_PAGE_WRITER_H

#include "ipc/page.h"

#include <stddef.h>

struct page_writer {
    struct page *master; /* a System V segment if one can be had, else private memory */
    size_t size;         /* of the part of it that is in use */
    /* Its copies in IPCCACHE_DIR, newest first. Holders go on reading one that has been deleted. */
    struct page_file *files;
    uint32_t first_unaccepted; /* the oldest file that a waiting connection may have opened */
    bool life_shown;           /* page_show_life() has been tried */
    size_t undecided;          /* readers that may yet open a later file */
};

/* The numbers of the files that a connection's peer may be reading. A holder opens one after it has
 * connected, and before its first ATTACH. */
struct page_reader {
    uint32_t first, last;
};

/* These two give 0 or an errno. Puts a file with the tags so far under this process's name. */
int page_publish(struct page_writer *writer);
int page_set(struct page_writer *writer, uint32_t slot, uint64_t tag);
/* Cannot fail. Ends with a fence: whoever reads the tag after our next system call finds it 0. */
void page_clear(struct page_writer *writer, uint32_t slot);
void page_set_full(struct page_writer *writer, bool full);
/* For a link to an export whose tag is set. */
void page_set_hint(struct page_writer *writer, uint64_t link_id, const struct locator *locator);
void page_clear_hint(struct page_writer *writer, uint64_t link_id);
/* Has the segment say, for as long as the calling thread lives, that this process is alive. */
void page_show_life(struct page_writer *writer);
/* False if the newest file has been deleted, replaced or truncated, or there is none. */
bool page_is_intact(const struct page_writer *writer);
/* Quicker, but overlooks a file that has been renamed. False also if the program has closed our
 * fds.
 */
bool page_seems_intact(const struct page_writer *writer);

/* A deleted file is kept up to date until it has no reader. */
void page_add_reader(struct page_writer *writer, struct page_reader *reader);
void page_reader_has_opened(struct page_writer *writer, struct page_reader *reader);
void page_remove_reader(struct page_writer *writer, struct page_reader *reader);
/* No connection is waiting to be accepted. */
void page_readers_are_known(struct page_writer *writer);

#endif
