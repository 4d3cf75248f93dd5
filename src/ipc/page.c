/* Everyone maps the largest size at once, and the file grows underneath. */
#include "ipc/page.h"

#include "backend/kind.h"
#include "base/fd.h"
#include "base/process.h"
#include "ipc/dir.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define PAGE_MAGIC UINT64_C(0x316576696c435049) /* "IPClive1" */

enum {
    STEP = 4096,
    TAGS_AT = offsetof(struct page, tags)
};

static int map(int fd, int protection, struct page **page)
{
    *page = mmap(NULL, sizeof(**page), protection, MAP_SHARED, fd, 0);
    if (*page == MAP_FAILED)
        return errno;
    (void)madvise(*page, sizeof(**page), MADV_DONTFORK);
    (void)madvise(*page, sizeof(**page), MADV_DONTDUMP);
    return 0;
}

void page_unmap(const struct page *page)
{
    munmap((void *)page, sizeof(*page));
}

/* Writes real zeros, so that a full file system is an error here and not a SIGBUS later. */
static int append_step(int fd, size_t size)
{
    static const char zeros[STEP];
    if (!fd_size_allowed(size + STEP))
        return EFBIG;
    ssize_t written = pwrite(fd, zeros, STEP, (off_t)size);
    if (written < 0)
        return errno;
    return written == STEP ? 0 : ENOSPC;
}

static int grow(struct page_writer *writer, uint64_t wanted)
{
    for (uint64_t slots = writer->page->slots; slots < wanted;) {
        int failure = append_step(writer->fd, TAGS_AT + slots * sizeof(uint64_t));
        if (failure)
            return failure;
        slots += STEP / sizeof(uint64_t);
        writer->page->slots = slots;
    }
    return 0;
}

int page_publish(struct page_writer **pages)
{
    struct page_writer *writer = calloc(1, sizeof(*writer));
    if (!writer)
        return ENOMEM;
    dir_remove(process_id(), DIR_PAGE);
    writer->fd = dir_open_file(process_id(), DIR_PAGE, O_RDWR | O_CREAT | O_EXCL);
    int failure = writer->fd < 0 ? errno : append_step(writer->fd, 0);
    if (!failure)
        failure = map(writer->fd, PROT_READ | PROT_WRITE, &writer->page);
    if (failure)
        goto remove_file;
    writer->page->slots = (STEP - TAGS_AT) / sizeof(uint64_t);
    uint64_t slots = *pages ? (*pages)->page->slots : 0;
    failure = grow(writer, slots);
    if (failure)
        goto unmap;
    for (uint64_t slot = 0; slot < slots && slot < PAGE_SLOTS; slot++)
        writer->page->tags[slot] = (*pages)->page->tags[slot];
    writer->page->features = OWNER_SENDS_DEVICE_PARTS;
    writer->page->magic = PAGE_MAGIC;
    writer->number = page_newest(*pages) + 1;
    writer->older = *pages;
    *pages = writer;
    return 0;

unmap:
    page_unmap(writer->page);
remove_file:
    dir_remove(process_id(), DIR_PAGE);
    fd_close(writer->fd);
    free(writer);
    return failure;
}

int page_set(struct page_writer *pages, uint32_t slot, uint64_t tag)
{
    for (struct page_writer *writer = pages; writer; writer = writer->older) {
        int failure = grow(writer, (uint64_t)slot + 1);
        if (failure)
            return failure;
    }
    for (; pages; pages = pages->older)
        atomic_store_explicit(&pages->page->tags[slot], tag, memory_order_release);
    return 0;
}

void page_clear(struct page_writer *pages, uint32_t slot)
{
    (void)page_set(pages, slot, 0);
    atomic_thread_fence(memory_order_seq_cst);
}

void page_set_full(struct page_writer *pages, bool full)
{
    for (; pages; pages = pages->older)
        if (pages->page->full != full)
            pages->page->full = full;
}

void page_drop_unread(struct page_writer *pages, bool (*may_be_read)(uint32_t number))
{
    for (struct page_writer **link = &pages->older, *writer; (writer = *link) != NULL;) {
        if (may_be_read(writer->number)) {
            link = &writer->older;
            continue;
        }
        *link = writer->older;
        page_unmap(writer->page);
        fd_close(writer->fd);
        free(writer);
    }
}

int page_map(uint64_t owner, const struct page **page)
{
    int fd = dir_open_file(owner, DIR_PAGE, O_RDONLY);
    if (fd < 0)
        return errno;
    struct stat file;
    struct page *mapped = NULL;
    int failure = fstat(fd, &file) == 0 ? 0 : errno;
    if (!failure)
        failure = file.st_size < STEP ? ENOENT : map(fd, PROT_READ, &mapped);
    fd_close(fd);
    if (failure)
        return failure;
    uint64_t magic = mapped->magic;
    if (magic != PAGE_MAGIC) {
        page_unmap(mapped);
        return magic ? EPROTO : ENOENT; /* the owner is still writing it */
    }
    *page = mapped;
    return 0;
}

const _Atomic uint64_t *page_tag(const struct page *page, uint32_t slot)
{
    return slot < PAGE_SLOTS && slot < page->slots ? &page->tags[slot] : NULL;
}
