/* Buffer objects.
 *
 * A buffer of VRAM or GTT is the file bo/NAME-GPU-FLAGS. Each reference to it is a shared flock,
 * which lasts as long as the descriptor (a dma-buf) or a mapping made from it. So a buffer costs
 * no descriptor, a killed process drops its references, and whoever gets the exclusive lock may
 * remove the file. Beside it may lie ipc/NAME, a link that makes NAME a legacy handle, and
 * ipc/NAME.meta. */
#include "sim.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/kfd_ioctl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <utlist.h>

#define NAME_FORMAT "%08x%08x%08x%08x"
#define NAME_WORDS(name) (name)[0], (name)[1], (name)[2], (name)[3]
#define FILE_FORMAT NAME_FORMAT "-%d-%x"

struct path {
    char text[PATH_MAX];
};

static struct bo *buffers;
static uint64_t next_mmap_offset = UINT64_C(1) << 32;

static struct path bo_file_path(const struct bo *bo)
{
    struct path path;
    snprintf(path.text, PATH_MAX, "%s/bo/" FILE_FORMAT, sim.dir, NAME_WORDS(bo->name), bo->gpu,
             bo->flags);
    return path;
}

static struct path bo_ipc_path(const uint32_t name[BO_NAME_WORDS], const char *suffix)
{
    struct path path;
    snprintf(path.text, PATH_MAX, "%s/ipc/" NAME_FORMAT "%s", sim.dir, NAME_WORDS(name), suffix);
    return path;
}

static bool bo_parse(struct bo *bo, const char *file)
{
    uint32_t *name = bo->name;
    // NOLINTNEXTLINE(cert-err34-c): we printed these numbers
    return sscanf(file, FILE_FORMAT, &name[0], &name[1], &name[2], &name[3], &bo->gpu,
                  &bo->flags) == BO_NAME_WORDS + 2;
}

/* Removes the buffer's files if no process refers to it. True if they are gone. */
static bool bo_reap(const struct bo *bo)
{
    int fd = raw_open(bo_file_path(bo).text, O_RDWR);
    if (fd < 0)
        return errno == ENOENT;
    bool unused = flock(fd, LOCK_EX | LOCK_NB) == 0;
    if (unused) {
        unlink(bo_ipc_path(bo->name, "").text);
        unlink(bo_ipc_path(bo->name, ".meta").text);
        unlink(bo_file_path(bo).text);
    }
    close(fd);
    return unused;
}

/* Returns a descriptor that is a reference. */
static int bo_open(const struct bo *bo, int flags)
{
    struct stat file;
    int fd = raw_open(bo_file_path(bo).text, O_RDWR | flags);
    if (fd < 0)
        return -errno;
    if (TEMP_FAILURE_RETRY(flock(fd, LOCK_SH)) == 0 && fstat(fd, &file) == 0 && file.st_nlink > 0)
        return fd;
    close(fd);
    return -ENOENT;
}

/* Lists a copy of *bo. Without bytes of its own it maps fd, or anonymous memory. Closes fd. */
static int bo_add(struct bo **out, struct bo *bo, int fd)
{
    if (!bo->bytes) {
        bo->has_file = fd >= 0;
        bo->bytes = raw_mmap(NULL, bo->size, PROT_READ | PROT_WRITE,
                             bo->has_file ? MAP_SHARED : MAP_SHARED | MAP_ANONYMOUS, fd, 0);
        if (bo->has_file)
            close(fd);
        if (bo->bytes == MAP_FAILED)
            return -ENOMEM;
        madvise(bo->bytes, bo->size, MADV_DONTFORK);
    }
    bo->mmap_offset = next_mmap_offset;
    next_mmap_offset += bo->size;
    bo->references = 1;
    struct bo *copy = sim_alloc(sizeof(*copy));
    *copy = *bo;
    DL_PREPEND(buffers, copy);
    *out = copy;
    return 0;
}

/* Without `reap` it is quicker, but also counts what dead processes have left. */
static uint64_t bo_sum_vram(int gpu, bool reap)
{
    struct path path;
    snprintf(path.text, PATH_MAX, "%s/bo", sim.dir);
    DIR *dir = opendir(path.text);
    if (!dir)
        return 0;
    uint64_t used = 0;
    for (struct dirent *entry; (entry = readdir(dir));) {
        struct bo bo;
        struct stat file;
        if (!bo_parse(&bo, entry->d_name) || (reap && bo_reap(&bo)))
            continue;
        if (bo.gpu == gpu && bo.flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM &&
            fstatat(dirfd(dir), entry->d_name, &file, 0) == 0)
            used += (uint64_t)file.st_size;
    }
    closedir(dir);
    return used;
}

uint64_t bo_vram_used(int gpu)
{
    return bo_sum_vram(gpu, true);
}

int bo_create(struct bo **out, int gpu, uint64_t size, uint32_t flags, uint64_t user_address)
{
    struct bo bo = {.gpu = gpu, .size = (size + PAGE - 1) / PAGE * PAGE, .flags = flags};
    if (flags & KFD_IOC_ALLOC_MEM_FLAGS_USERPTR)
        bo.bytes = (char *)user_address;
    if (!(flags & (KFD_IOC_ALLOC_MEM_FLAGS_VRAM | KFD_IOC_ALLOC_MEM_FLAGS_GTT)))
        return bo_add(out, &bo, -1);
    if (flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM && bo_sum_vram(gpu, false) + size > sim.vram_bytes &&
        bo_sum_vram(gpu, true) + size > sim.vram_bytes)
        return -ENOMEM;

    int fd;
    do { /* Again if another process reaped the file before we had locked it. */
        if (getrandom(bo.name, sizeof(bo.name), 0) < 0)
            return -errno;
        fd = bo_open(&bo, O_CREAT | O_EXCL);
    } while (fd == -ENOENT && access(sim.dir, F_OK) == 0);
    if (fd < 0)
        return fd;
    if (ftruncate(fd, (off_t)bo.size) != 0) {
        close(fd);
        return -ENOMEM;
    }
    return bo_add(out, &bo, fd);
}

void bo_put(struct bo *bo)
{
    if (--bo->references > 0)
        return;
    DL_DELETE(buffers, bo);
    if (!(bo->flags & KFD_IOC_ALLOC_MEM_FLAGS_USERPTR))
        munmap(bo->bytes, bo->size);
    if (bo->has_file)
        bo_reap(bo);
    free(bo);
}

static int bo_import(struct bo **out, const char *file)
{
    struct bo bo = {.foreign = true};
    if (!bo_parse(&bo, file))
        return -EINVAL;
    struct bo *known;
    DL_FOREACH (buffers, known) {
        if (memcmp(known->name, bo.name, sizeof(bo.name)) == 0) {
            known->references++;
            *out = known;
            return 0;
        }
    }
    /* A dead owner's file is still there, and must not come back to life. */
    int fd = bo_reap(&bo) ? -ENOENT : bo_open(&bo, 0);
    if (fd < 0)
        return fd == -ENOENT ? -EINVAL : fd;
    bo.size = (uint64_t)lseek(fd, 0, SEEK_END);
    return bo_add(out, &bo, fd);
}

int bo_export_fd(const struct bo *bo)
{
    return bo->has_file ? bo_open(bo, 0) : -EPERM;
}

int bo_import_fd(struct bo **out, int fd)
{
    char link[32];
    struct path path = {{0}};
    snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    if (readlink(link, path.text, PATH_MAX - 1) < 0)
        return -EBADF;
    return bo_import(out, basename(path.text));
}

/* The link's text is the exporter's flags, a space and the buffer's file. */
int bo_export_name(const struct bo *bo, uint32_t flags)
{
    char text[128];
    if (!bo->has_file)
        return -EPERM;
    snprintf(text, sizeof(text), "%x " FILE_FORMAT, flags, NAME_WORDS(bo->name), bo->gpu,
             bo->flags);
    return symlink(text, bo_ipc_path(bo->name, "").text) == 0 || errno == EEXIST ? 0 : -errno;
}

int bo_import_name(struct bo **out, const uint32_t name[BO_NAME_WORDS], uint32_t *flags)
{
    char text[128] = "";
    char *space;
    if (readlink(bo_ipc_path(name, "").text, text, sizeof(text) - 1) < 0)
        return -EINVAL;
    *flags = (uint32_t)strtoul(text, &space, 16);
    return bo_import(out, space + 1);
}

int bo_metadata(const struct bo *bo, void *data, size_t size, bool set)
{
    int fd = raw_open(bo_ipc_path(bo->name, ".meta").text, O_RDWR | O_CREAT);
    if (fd < 0)
        return -errno;
    if (!set)
        memset(data, 0, size);
    int result = (set ? write(fd, data, size) : read(fd, data, size)) < 0 ? -errno : 0;
    close(fd);
    return result;
}

void *bo_mmap(void *address, size_t size, int prot, int flags, uint64_t offset)
{
    const struct bo *bo = buffers;
    while (bo && (offset < bo->mmap_offset || offset + size > bo->mmap_offset + bo->size))
        bo = bo->next;
    if (!bo) {
        errno = EINVAL;
        return MAP_FAILED;
    }
    /* An old size of 0 makes a second mapping of the same pages, and needs no descriptor. */
    void *mapped = mremap(bo->bytes + (offset - bo->mmap_offset), 0, size,
                          MREMAP_MAYMOVE | (flags & MAP_FIXED ? MREMAP_FIXED : 0), address);
    if (mapped != MAP_FAILED)
        mprotect(mapped, size, prot & ~PROT_EXEC); /* /dev/shm may be mounted noexec. */
    return mapped;
}

size_t bo_count_foreign(void)
{
    size_t count = 0;
    const struct bo *bo;
    DL_FOREACH (buffers, bo)
        count += bo->foreign;
    return count;
}

void bo_forget(void)
{
    buffers = NULL;
}
