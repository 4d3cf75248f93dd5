/* The liveness page: a file in which an owner keeps one tag for each live export, and 0 for one
 * that has ended. Holders map it read-only, so a hit sees a free without asking. A released format.
 */
#ifndef IPCCACHE_IPC_PAGE_H
#define IPCCACHE_IPC_PAGE_H

#include "ipc/dir.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PAGE_MAGIC UINT64_C(0x316576696c435049) /* "IPClive1" */

enum {
    PAGE_SLOTS = 1 << 20,
    PAGE_HINTS = 1 << 12,
    PAGE_VIEW_SIZES = 8
};

/* A copy of a handle's link, which saves a holder reading that. It need not be removed: `check`
 * fails once the slot has another tag, and also for a reader who meets a writer. */
struct page_hint {
    _Atomic uint64_t place; /* the slot, with the stamp in the upper half */
    _Atomic uint64_t check; /* page_hint_check() */
};

struct page {
    _Atomic uint64_t magic; /* written last, so whoever sees it sees the tags */
    _Atomic uint64_t slots; /* how many tags the file holds; past them a read would fault */
    _Atomic uint64_t full;  /* 1 while the owner has no room to accept a connection */
    uint64_t features;      /* OWNER_* bits */
    /* The owner's identity, and 1 more than the id of its System V segment, which holds the same
     * bytes and cannot be truncated. Either is 0 if not given. */
    uint64_t owner, segment;
    uint64_t reserved[2];
    _Atomic uint64_t tags[PAGE_SLOTS];

    /* Only the segment has the rest. */
    union {
        pthread_mutex_t lock;   /* robust, and held for good by the owner's service thread */
        _Atomic uint32_t futex; /* the lock's first word, whose thread id the kernel clears */
        unsigned char room[64];
    } life;
    struct page_hint hints[PAGE_HINTS]; /* by link id */
};

/* A holder's mappings of one owner's page. Ordinarily there is one, of the largest size. Under a
 * limit on address space it starts with a small one, and adds larger ones as it needs them. */
struct page_view {
    const struct page *page; /* the first of `mappings` to be made */
    uint64_t features;
    int segment, fd; /* what to map them from: at least one is -1 */
    const struct page *mappings[PAGE_VIEW_SIZES];
};

/* Gives 0 or an errno: EPROTO if the file is not a page of our format. */
int page_open(struct page_view *view, uint64_t owner);
void page_close(struct page_view *view);
/* Gives 0 or an errno. *tag is NULL if the page has no such slot, else valid until page_close(). */
int page_find_tag(struct page_view *view, uint32_t slot, const _Atomic uint64_t **tag);
/* Makes no system call. False once the owner has died, and if this view cannot tell. */
bool page_owner_is_alive(const struct page_view *view);
/* Finds the live export of a living owner that a link leads to. False proves nothing. */
bool page_find_hint(const struct page_view *view, uint64_t link_id, struct locator *locator);
uint64_t page_hint_check(uint64_t link_id, uint64_t tag, uint64_t place);

/* Keeps what mmap() or shmat() gave out of forked children and core dumps. NULL if they failed. */
void *page_adopt_mapping(void *mapping, size_t size);

#endif
