/* Buffer objects and GPU page tables.
 *
 * A buffer is a file in DIR/bo. Each reference to it is a shared flock, which lasts as long as the
 * descriptor (a dma-buf) or a mapping made from it. So a buffer costs no descriptor, a killed
 * process drops its references, and whoever gets the exclusive lock may remove the file. */
#include "sim.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/kfd_ioctl.h>
#include <search.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>

#define NAME "%08x%08x%08x%08x"
#define WORDS(name) name[0], name[1], name[2], name[3]
typedef struct {
    char text[PATH_MAX];
} path_t;

static struct bo *buffers;
static uint64_t next_offset = 1ull << 32;

static path_t file_of(const struct bo *bo)
{
    path_t path;
    snprintf(path.text, PATH_MAX, "%s/bo/" NAME "-%d-%x", sim.dir, WORDS(bo->name), bo->gpu,
             bo->flags);
    return path;
}

static path_t link_of(const uint32_t name[4])
{
    path_t path;
    snprintf(path.text, PATH_MAX, "%s/ipc/" NAME, sim.dir, WORDS(name));
    return path;
}

static path_t metadata_of(const struct bo *bo)
{
    path_t path = link_of(bo->name);
    strcat(path.text, ".meta");
    return path;
}

int bo_metadata(struct bo *bo, void *data, size_t size, bool set)
{
    int fd = raw_open(metadata_of(bo).text, O_RDWR | O_CREAT | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    if (!set)
        memset(data, 0, size);
    int result = (set ? write(fd, data, size) : read(fd, data, size)) < 0 ? -errno : 0;
    close(fd);
    return result;
}

static bool parse(struct bo *bo, const char *file)
{
    return sscanf(file, NAME "-%d-%x", WORDS(&bo->name), &bo->gpu, &bo->flags) == 6;
}

/* Removes the file if nothing refers to it. */
static bool is_gone(const struct bo *bo)
{
    int fd = raw_open(file_of(bo).text, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT;
    bool gone = !flock(fd, LOCK_EX | LOCK_NB);
    if (gone)
        unlink(link_of(bo->name).text), unlink(metadata_of(bo).text), unlink(file_of(bo).text);
    close(fd);
    return gone;
}

static int open_reference(const struct bo *bo, int flags)
{
    struct stat file;
    int fd = raw_open(file_of(bo).text, O_RDWR | O_CLOEXEC | flags);
    if (fd < 0)
        return -errno;
    while (flock(fd, LOCK_SH) && errno == EINTR)
        ;
    return fstat(fd, &file) || !file.st_nlink ? close(fd), -ENOENT : fd;
}

static int adopt(struct bo **out, struct bo bo, int fd)
{
    if (!bo.bytes) {
        long flags = fd < 0 ? MAP_SHARED | MAP_ANONYMOUS : MAP_SHARED;
        bo.bytes = raw_mmap(NULL, bo.size, (long)PROT_READ | PROT_WRITE, flags, (long)fd, 0L);
        if (fd >= 0)
            close(fd), bo.file = true;
        if (bo.bytes == MAP_FAILED)
            return -ENOMEM;
        madvise(bo.bytes, bo.size, MADV_DONTFORK);
    }
    bo.offset = next_offset, next_offset += bo.size;
    bo.references = 1, bo.next = buffers;
    *(*out = buffers = malloc(sizeof(bo))) = bo;
    return 0;
}

uint64_t vram_used(int gpu, bool reap)
{
    path_t path;
    snprintf(path.text, PATH_MAX, "%s/bo", sim.dir);
    DIR *dir = opendir(path.text);
    uint64_t used = 0;
    for (struct dirent *entry; dir && (entry = readdir(dir));) {
        struct bo bo;
        struct stat file;
        if (parse(&bo, entry->d_name) && !(reap && is_gone(&bo)) && bo.gpu == gpu &&
            bo.flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM &&
            !fstatat(dirfd(dir), entry->d_name, &file, 0))
            used += file.st_size;
    }
    if (dir)
        closedir(dir);
    return used;
}

int bo_create(struct bo **out, int gpu, uint64_t size, uint32_t flags, uint64_t user_address)
{
    struct bo bo = {.gpu = gpu, .size = (size + PAGE - 1) & -(uint64_t)PAGE, .flags = flags};
    if (flags & KFD_IOC_ALLOC_MEM_FLAGS_USERPTR)
        bo.bytes = (char *)user_address;
    if (!(flags & (KFD_IOC_ALLOC_MEM_FLAGS_VRAM | KFD_IOC_ALLOC_MEM_FLAGS_GTT)))
        return adopt(out, bo, -1);
    if (flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM && vram_used(gpu, false) + size > sim.vram &&
        vram_used(gpu, true) + size > sim.vram)
        return -ENOMEM;
    int fd;
    do /* again if it was reaped before we had locked it */
        fd = getrandom(bo.name, sizeof(bo.name), 0) < 0 ? -errno
                                                        : open_reference(&bo, O_CREAT | O_EXCL);
    while (fd == -ENOENT && !access(sim.dir, F_OK));
    if (fd >= 0 && ftruncate(fd, bo.size))
        return close(fd), -ENOMEM;
    return fd < 0 ? fd : adopt(out, bo, fd);
}

void bo_put(struct bo *bo)
{
    if (--bo->references)
        return;
    struct bo **link = &buffers;
    while (*link != bo)
        link = &(*link)->next;
    *link = bo->next;
    if (!(bo->flags & KFD_IOC_ALLOC_MEM_FLAGS_USERPTR))
        munmap(bo->bytes, bo->size);
    if (bo->file)
        is_gone(bo);
    free(bo);
}

static int import(struct bo **out, const char *file)
{
    struct bo bo = {0};
    if (!parse(&bo, file))
        return -EINVAL;
    for (*out = buffers; *out; *out = (*out)->next)
        if (!memcmp((*out)->name, bo.name, sizeof(bo.name)))
            return (*out)->references++, 0;
    int fd = is_gone(&bo) ? -ENOENT : open_reference(&bo, 0);
    if (fd < 0)
        return fd == -ENOENT ? -EINVAL : fd;
    bo.foreign = true;
    bo.size = lseek(fd, 0, SEEK_END);
    return adopt(out, bo, fd);
}

size_t bo_count_foreign(void)
{
    size_t count = 0;
    for (const struct bo *bo = buffers; bo; bo = bo->next)
        count += bo->foreign;
    return count;
}

int bo_export_fd(struct bo *bo)
{
    return bo->file ? open_reference(bo, 0) : -EPERM;
}

int bo_import_fd(struct bo **bo, int fd)
{
    char link[32];
    path_t path = {0};
    snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    if (readlink(link, path.text, PATH_MAX - 1) < 0)
        return -EBADF;
    return import(bo, basename(path.text));
}

/* The name is good while the exporter or any importer has the buffer. */
int bo_export_name(struct bo *bo, uint32_t flags)
{
    char text[128];
    if (!bo->file)
        return -EPERM;
    snprintf(text, sizeof(text), "%08x " NAME "-%d-%x", flags, WORDS(bo->name), bo->gpu, bo->flags);
    return symlink(text, link_of(bo->name).text) && errno != EEXIST ? -errno : 0;
}

int bo_import_name(struct bo **bo, const uint32_t name[4], uint32_t *flags)
{
    char text[128] = "";
    if (readlink(link_of(name).text, text, sizeof(text) - 1) < 9)
        return -EINVAL;
    *flags = strtoul(text, NULL, 16);
    return import(bo, text + 9);
}

void *bo_mmap(void *address, size_t size, int prot, int flags, uint64_t offset)
{
    struct bo *bo = buffers;
    while (bo && (offset < bo->offset || offset + size > bo->offset + bo->size))
        bo = bo->next;
    if (!bo)
        return errno = EINVAL, MAP_FAILED;
    /* An old size of 0 makes a second mapping of the same pages. */
    address = mremap(bo->bytes + (offset - bo->offset), 0, size,
                     MREMAP_MAYMOVE | (flags & MAP_FIXED ? MREMAP_FIXED : 0), address);
    if (address != MAP_FAILED)
        mprotect(address, size, prot & ~PROT_EXEC);
    return address;
}

/* Page tables: a tree of ranges for each GPU, and a list to find a handle's ranges. */
static struct range {
    uint64_t va, size;
    char *bytes;
    const void *by;
    bool writable, vram;
    struct range *next;
} * ranges[MAX_GPUS];
static void *trees[MAX_GPUS];

static int compare(const void *left, const void *right)
{
    const struct range *a = left, *b = right;
    return a->va + a->size <= b->va ? -1 : b->va + b->size <= a->va;
}

int vm_map(int gpu, uint64_t va, uint64_t size, struct bo *bo, uint64_t offset, const void *by,
           bool writable)
{
    bool vram = bo->flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM;
    struct range range = {va, size, bo->bytes + offset, by, writable, vram, ranges[gpu]};
    if (!va || !size || (va | size | offset) % PAGE || offset + size > bo->size ||
        (sim.no_peers && gpu != bo->gpu && vram) || tfind(&range, &trees[gpu], compare))
        return -EINVAL;
    *(ranges[gpu] = malloc(sizeof(range))) = range;
    tsearch(ranges[gpu], &trees[gpu], compare);
    return 0;
}

int vm_unmap(int gpu, uint64_t va, const void *by)
{
    for (struct range **link = &ranges[gpu], *range; (range = *link); link = &range->next)
        if (range->by == by && (!va || range->va == va)) {
            tdelete(range, &trees[gpu], compare);
            *link = range->next;
            return free(range), 0;
        }
    return -ENOENT;
}

void vm_unmap_all(int gpu, const void *by)
{
    while (!vm_unmap(gpu, 0, by))
        ;
}

/* Cuts *size down to what is contiguous. */
char *vm_translate(int gpu, uint64_t va, uint64_t *size, bool write)
{
    struct range **found = tfind(&(struct range){.va = va, .size = 1}, &trees[gpu], compare);
    if (!found || (write && !(*found)->writable))
        return NULL;
    uint64_t offset = va - (*found)->va;
    if (*size > (*found)->size - offset)
        *size = (*found)->size - offset;
    return (*found)->bytes + offset;
}

bool is_vram(uint64_t va)
{
    for (int gpu = 0; gpu < sim.gpus; gpu++) {
        struct range **found = tfind(&(struct range){.va = va, .size = 1}, &trees[gpu], compare);
        if (found && (*found)->vram)
            return true;
    }
    return false;
}

void memory_forget(void)
{
    buffers = NULL;
    memset(ranges, 0, sizeof(ranges)), memset(trees, 0, sizeof(trees));
}
