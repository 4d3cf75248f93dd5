/* The holder's side of the liveness page. */
#include "ipc/page.h"

#include "base/fd.h"
#include "ipc/dir.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <unistd.h>

enum {
    SMALLEST_VIEW = 64 << 10,
    SMALLEST_FILE = 4096,
    HEADER_WORDS = offsetof(struct page, tags) / sizeof(uint64_t)
};

#define HEADER(words, field) ((words)[offsetof(struct page, field) / sizeof(uint64_t)])

void *page_adopt_mapping(void *mapping, size_t size)
{
    if (mapping == MAP_FAILED)
        return NULL;
    (void)madvise(mapping, size, MADV_DONTFORK);
    (void)madvise(mapping, size, MADV_DONTDUMP);
    return mapping;
}

static size_t page_view_size(int index)
{
    return index == PAGE_VIEW_SIZES - 1 ? sizeof(struct page) : (size_t)SMALLEST_VIEW << index;
}

static int page_add_mapping(struct page_view *view, int index)
{
    size_t size = page_view_size(index);
    char *mapping = MAP_FAILED;
    if (view->segment >= 0)
        mapping = shmat(view->segment, NULL, SHM_RDONLY);
    else if (!fd_are_lost())
        mapping = mmap(NULL, size, PROT_READ, MAP_SHARED, view->fd, 0);
    if (mapping == MAP_FAILED)
        return errno;
    if (view->segment >= 0 && size < sizeof(struct page)) /* shmat() maps it all */
        munmap(mapping + size, sizeof(struct page) - size);
    view->mappings[index] = page_adopt_mapping(mapping, size);
    return 0;
}

/* ENOENT if the owner is still writing the file, or has yet to mend it. */
static int page_read_header(int fd, uint64_t header[HEADER_WORDS])
{
    struct stat file;
    memset(header, 0, HEADER_WORDS * sizeof(*header));
    if (fstat(fd, &file) != 0 || pread(fd, header, HEADER_WORDS * sizeof(*header), 0) < 0)
        return errno;
    if (file.st_size < SMALLEST_FILE || !HEADER(header, magic))
        return ENOENT;
    return HEADER(header, magic) == PAGE_MAGIC ? 0 : EPROTO;
}

/* Reading a mapped file that has been truncated raises SIGBUS, so we prefer the owner's segment.
 * In another IPC namespace its id means nothing, or another segment. */
static bool page_map_segment(struct page_view *view, uint64_t segment, uint64_t owner, int index)
{
    struct shmid_ds facts;
    view->segment = (int)(segment - 1);
    if (view->segment >= 0 && shmctl(view->segment, IPC_STAT, &facts) == 0 &&
        facts.shm_perm.cuid == geteuid() && facts.shm_segsz == sizeof(struct page) &&
        page_add_mapping(view, index) == 0) {
        if (view->mappings[index]->owner == owner)
            return true;
        munmap((void *)view->mappings[index], page_view_size(index));
        view->mappings[index] = NULL;
    }
    view->segment = -1;
    return false;
}

int page_open(struct page_view *view, uint64_t owner)
{
    *view = (struct page_view){.segment = -1, .fd = dir_open_file(owner, DIR_PAGE, O_RDONLY)};
    if (view->fd < 0)
        return errno;
    struct rlimit space;
    bool limited = getrlimit(RLIMIT_AS, &space) == 0 && space.rlim_cur != RLIM_INFINITY;
    int index = limited ? 0 : PAGE_VIEW_SIZES - 1;
    uint64_t header[HEADER_WORDS];
    int failure = page_read_header(view->fd, header);
    if (!failure && !page_map_segment(view, HEADER(header, segment), owner, index))
        failure = page_add_mapping(view, index);
    if (failure || !limited || view->segment >= 0) {
        fd_close(view->fd);
        view->fd = -1;
    }
    view->page = view->mappings[index];
    view->features = HEADER(header, features);
    return failure;
}

void page_close(struct page_view *view)
{
    for (int index = 0; index < PAGE_VIEW_SIZES; index++)
        if (view->mappings[index])
            munmap((void *)view->mappings[index], page_view_size(index));
    fd_close(view->fd);
}

int page_find_tag(struct page_view *view, uint32_t slot, const _Atomic uint64_t **tag)
{
    *tag = NULL;
    if (slot >= PAGE_SLOTS || slot >= view->page->slots)
        return 0;
    int index = view->mappings[PAGE_VIEW_SIZES - 1] ? PAGE_VIEW_SIZES - 1 : 0;
    while (page_view_size(index) <= offsetof(struct page, tags) + slot * sizeof(uint64_t))
        index++;
    int failure = view->mappings[index] ? 0 : page_add_mapping(view, index);
    if (!failure)
        *tag = &view->mappings[index]->tags[slot];
    return failure;
}

bool page_owner_is_alive(const struct page_view *view)
{
    const struct page *whole = view->mappings[PAGE_VIEW_SIZES - 1];
    return whole && view->segment >= 0 && (whole->life.futex & FUTEX_TID_MASK);
}

uint64_t page_hint_check(uint64_t link_id, uint64_t tag, uint64_t place)
{
    uint64_t words[] = {link_id, tag, place};
    return hash64(words, sizeof(words), 0);
}

bool page_find_hint(const struct page_view *view, uint64_t link_id, struct locator *locator)
{
    if (!page_owner_is_alive(view))
        return false;
    const struct page *page = view->mappings[PAGE_VIEW_SIZES - 1];
    const struct page_hint *hint = &page->hints[link_id % PAGE_HINTS];
    uint64_t place = hint->place;
    uint32_t slot = (uint32_t)place;
    uint64_t tag = slot < PAGE_SLOTS ? page->tags[slot] : 0;
    if (!tag || hint->check != page_hint_check(link_id, tag, place))
        return false;
    *locator = (struct locator){page->owner, tag, slot, (uint32_t)(place >> 32)};
    return true;
}
