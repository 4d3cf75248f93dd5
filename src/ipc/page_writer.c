/* Writing the liveness page. Anything may truncate a file in IPCCACHE_DIR or fill its file system,
 * and a store to its mapping would then raise SIGBUS. So only system calls write to those files. */
#include "ipc/page_writer.h"

#include "backend/kind.h"
#include "base/fd.h"
#include "base/process.h"
#include "ipc/dir.h"

#include <errno.h>
#include <linux/futex.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    GROWTH = 4096,
    TAGS_AT = offsetof(struct page, tags)
};

#define UNDECIDED UINT32_MAX

struct page_file {
    struct page_file *older;
    int fd;
    struct page *page;
    size_t size, mapped_size;
    dev_t device;
    ino_t inode;
    uint32_t number; /* one above that of the file before */
    size_t readers;
};

static uint32_t page_newest(const struct page_writer *writer)
{
    return writer->files ? writer->files->number : 0;
}

static int page_file_write(const struct page_file *file, const void *bytes, size_t size, size_t at)
{
    if (!fd_size_allowed(at + size))
        return EFBIG;
    ssize_t written = pwrite(file->fd, bytes, size, (off_t)at);
    if (written < 0)
        return errno;
    return (size_t)written == size ? 0 : ENOSPC;
}

/* Unlike pwrite(), this needs no fd and heeds no limit, so it fails only where the file no longer
 * has that word. FUTEX_WAKE_OP stores a small number, and gives EFAULT in place of SIGBUS. */
static void page_file_store(const _Atomic uint64_t *word, bool value)
{
    static uint32_t no_waiters;
    for (size_t half = 0; half < 2; half++)
        (void)syscall(SYS_futex, &no_waiters, FUTEX_WAKE_OP_PRIVATE, 0L, 0L,
                      (uintptr_t)word + half * sizeof(uint32_t),
                      FUTEX_OP(FUTEX_OP_SET, (value && half == 0), FUTEX_OP_CMP_EQ, 0));
}

static int page_file_map(struct page_file *file, size_t size)
{
    if (size <= file->mapped_size)
        return 0;
    size_t mapped_size = 2 * size < sizeof(struct page) ? 2 * size : sizeof(struct page);
    struct page *page = page_adopt_mapping(
        mmap(NULL, mapped_size, PROT_READ | PROT_WRITE, MAP_SHARED, file->fd, 0), mapped_size);
    if (!page)
        return errno;
    if (file->page)
        munmap(file->page, file->mapped_size);
    file->page = page;
    file->mapped_size = mapped_size;
    return 0;
}

/* Writes real zeros, so that a full file system is an error here and not a fault in a holder. */
static int page_file_grow(struct page_file *file, size_t wanted)
{
    static const char zeros[GROWTH];
    while (file->size < wanted) {
        size_t size = file->size + GROWTH;
        uint64_t slots = (size - TAGS_AT) / sizeof(uint64_t);
        int failure = page_file_map(file, size);
        if (!failure)
            failure = page_file_write(file, zeros, GROWTH, file->size);
        if (!failure)
            failure = page_file_write(file, &slots, sizeof(slots), offsetof(struct page, slots));
        if (failure)
            return failure;
        file->size = size;
    }
    return 0;
}

static void page_file_close(struct page_file *file)
{
    if (file->page)
        munmap(file->page, file->mapped_size);
    fd_close(file->fd);
    free(file);
}

static void page_grow_master(struct page_writer *writer, size_t wanted)
{
    while (writer->size < wanted) {
        writer->size += GROWTH;
        writer->master->slots = (writer->size - TAGS_AT) / sizeof(uint64_t);
    }
}

/* The segment is removed at once, so it goes with its last mapping. Linux still lets others attach
 * it. Only the pages that are touched take memory. */
static bool page_make_master(struct page_writer *writer)
{
    const size_t size = sizeof(struct page);
    int id = shmget(IPC_PRIVATE, size, SHM_NORESERVE | 0600);
    struct page *page = id < 0 ? NULL : page_adopt_mapping(shmat(id, NULL, 0), size);
    if (id >= 0)
        (void)shmctl(id, IPC_RMID, NULL);
    if (page)
        page->segment = (uint64_t)id + 1;
    else
        page = page_adopt_mapping(mmap(NULL, size, PROT_READ | PROT_WRITE,
                                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0),
                                  size);
    if (!page)
        return false;
    page->features = OWNER_SENDS_DEVICE_PARTS | OWNER_READS_BACKLOG;
    page->owner = process_id();
    page->magic = PAGE_MAGIC;
    writer->master = page;
    page_grow_master(writer, TAGS_AT);
    return true;
}

static void page_drop_unread_files(struct page_writer *writer)
{
    for (struct page_file **link = &writer->files, *file; (file = *link) != NULL;) {
        if (file->readers > 0 || file->number >= writer->first_unaccepted) {
            link = &file->older;
        } else {
            *link = file->older;
            page_file_close(file);
        }
    }
}

/* Copies the master. The magic goes last, so that whoever sees it sees the tags. */
static int page_file_fill(const struct page_file *file, const struct page_writer *writer)
{
    const size_t at = sizeof(writer->master->magic);
    int failure = page_file_write(file, (const char *)writer->master + at, writer->size - at, at);
    return failure ? failure : page_file_write(file, writer->master, at, 0);
}

static int page_file_create(struct page_file *file, const struct page_writer *writer)
{
    struct stat identity;
    file->fd = dir_create_page();
    if (file->fd < 0 || fstat(file->fd, &identity) != 0)
        return errno;
    file->device = identity.st_dev;
    file->inode = identity.st_ino;
    int failure = page_file_grow(file, writer->size);
    return failure ? failure : page_file_fill(file, writer);
}

int page_publish(struct page_writer *writer)
{
    if (!writer->master && !page_make_master(writer))
        return errno;
    if (writer->files) /* if it was truncated, this mends it for those who have it mapped */
        (void)page_file_fill(writer->files, writer);
    struct page_file *file = calloc(1, sizeof(*file));
    if (!file)
        return ENOMEM;
    int failure = page_file_create(file, writer);
    if (failure) {
        dir_remove(process_id(), DIR_PAGE);
        page_file_close(file);
        return failure;
    }
    file->number = page_newest(writer) + 1;
    file->readers = writer->undecided;
    LL_PREPEND2(writer->files, file, older);
    return 0;
}

bool page_is_intact(const struct page_writer *writer)
{
    return writer->files && dir_is_intact(DIR_PAGE, writer->files->inode, writer->files->size);
}

bool page_seems_intact(const struct page_writer *writer)
{
    const struct page_file *file = writer->files;
    struct stat now;
    return file && !file->older && fstat(file->fd, &now) == 0 && now.st_ino == file->inode &&
           now.st_dev == file->device && now.st_nlink > 0 && (size_t)now.st_size >= file->size;
}

int page_set(struct page_writer *writer, uint32_t slot, uint64_t tag)
{
    size_t at = TAGS_AT + slot * sizeof(tag);
    int failure = 0;
    for (struct page_file *file = writer->files; file && !failure; file = file->older) {
        failure = page_file_grow(file, at + sizeof(tag));
        if (!failure)
            failure = page_file_write(file, &tag, sizeof(tag), at);
    }
    if (failure) {
        page_clear(writer, slot);
        return failure;
    }
    page_grow_master(writer, at + sizeof(tag));
    writer->master->tags[slot] = tag;
    return 0;
}

void page_clear(struct page_writer *writer, uint32_t slot)
{
    size_t at = TAGS_AT + slot * sizeof(uint64_t);
    writer->master->tags[slot] = 0;
    for (const struct page_file *file = writer->files; file; file = file->older)
        if (at < file->size)
            page_file_store(&file->page->tags[slot], false);
    atomic_thread_fence(memory_order_seq_cst);
}

void page_set_full(struct page_writer *writer, bool full)
{
    if (!writer->master || writer->master->full == full)
        return;
    writer->master->full = full;
    for (const struct page_file *file = writer->files; file; file = file->older)
        page_file_store(&file->page->full, full);
}

void page_set_hint(struct page_writer *writer, uint64_t link_id, const struct locator *locator)
{
    struct page_hint *hint = &writer->master->hints[link_id % PAGE_HINTS];
    uint64_t place = (uint64_t)locator->stamp << 32 | locator->slot;
    hint->place = place;
    hint->check = page_hint_check(link_id, locator->tag, place);
}

void page_clear_hint(struct page_writer *writer, uint64_t link_id)
{
    writer->master->hints[link_id % PAGE_HINTS].check = 0;
}

/* The lock is only tried, so that lock checkers do not put it in the order of the others. */
void page_show_life(struct page_writer *writer)
{
    _Static_assert(offsetof(pthread_mutex_t, __data.__lock) == 0, "the futex comes first");
    if (!writer->master || writer->life_shown)
        return;
    writer->life_shown = true;
    /* Under qemu-user and some sandboxes nobody would mark the lock, and libc does not say so. */
    void *list = NULL;
    size_t size;
    if (syscall(SYS_get_robust_list, 0, &list, &size) != 0 || !list)
        return;
    pthread_mutexattr_t robust;
    pthread_mutexattr_init(&robust);
    pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED);
    if (pthread_mutex_init(&writer->master->life.lock, &robust) == 0)
        (void)pthread_mutex_trylock(&writer->master->life.lock);
    pthread_mutexattr_destroy(&robust);
}

void page_add_reader(struct page_writer *writer, struct page_reader *reader)
{
    *reader = (struct page_reader){writer->first_unaccepted, UNDECIDED};
    writer->undecided++;
    for (struct page_file *file = writer->files; file; file = file->older)
        file->readers += file->number >= reader->first;
}

void page_reader_has_opened(struct page_writer *writer, struct page_reader *reader)
{
    if (reader->last != UNDECIDED)
        return;
    reader->last = page_newest(writer);
    writer->undecided--;
}

void page_remove_reader(struct page_writer *writer, struct page_reader *reader)
{
    page_reader_has_opened(writer, reader);
    for (struct page_file *file = writer->files; file; file = file->older)
        file->readers -= file->number >= reader->first && file->number <= reader->last;
    page_drop_unread_files(writer);
}

void page_readers_are_known(struct page_writer *writer)
{
    if (writer->first_unaccepted == page_newest(writer))
        return;
    writer->first_unaccepted = page_newest(writer);
    page_drop_unread_files(writer);
}
