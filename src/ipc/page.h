/* The liveness page: a file in which an owner keeps one tag for each live export, and 0 for one
 * that has ended. Holders map it read-only, so a hit sees a free without asking. A released format.
 */
#ifndef IPCCACHE_IPC_PAGE_H
#define IPCCACHE_IPC_PAGE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    PAGE_SLOTS = 1 << 20
};

struct page {
    _Atomic uint64_t magic; /* written last, so whoever sees it sees the tags */
    _Atomic uint64_t slots; /* how many tags the file holds; past them a read would fault */
    _Atomic uint64_t full;  /* 1 while the owner has no room to accept a connection */
    _Atomic uint64_t features;
    uint64_t reserved[4];
    _Atomic uint64_t tags[PAGE_SLOTS];
};

/* The owner's pages, newest first: holders go on reading one whose file was deleted. */
struct page_writer {
    struct page_writer *older;
    struct page *page;
    int fd;
    uint32_t number; /* one above that of the page before */
};

static inline uint32_t page_newest(const struct page_writer *pages)
{
    return pages ? pages->number : 0;
}

/* These give 0 or an errno. Adds a page under this process's name, with the tags so far. */
int page_publish(struct page_writer **pages);
int page_set(struct page_writer *pages, uint32_t slot, uint64_t tag);
/* Ends with a fence: whoever reads the tag after our next system call finds it cleared. */
void page_clear(struct page_writer *pages, uint32_t slot);

void page_set_full(struct page_writer *pages, bool full);
/* Closes the pages, other than the newest, that nobody may be reading. */
void page_drop_unread(struct page_writer *pages, bool (*may_be_read)(uint32_t number));

/* EPROTO if the file is not a page of our format. */
int page_map(uint64_t owner, const struct page **page);
void page_unmap(const struct page *page);
/* NULL if the page has no such slot. */
const _Atomic uint64_t *page_tag(const struct page *page, uint32_t slot);

#endif
