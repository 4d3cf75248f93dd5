/* The libc calls by which the thunk and libdrm reach the kernel. */
#undef _FORTIFY_SOURCE
#include "sim.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <semaphore.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/uio.h>

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
enum {
    KFD = MAX_GPUS,
    NOT_OURS = -1
};

struct sim sim = {.lock = PTHREAD_MUTEX_INITIALIZER};
static struct stat nodes[MAX_GPUS + 1];

static void in_child(void)
{
    pthread_mutex_init(&sim.lock, NULL);
    engine_forget(), events_forget(), kfd_forget(), drm_forget(), memory_forget();
}

static long setting(const char *name, long otherwise)
{
    return getenv(name) ? atol(getenv(name)) : otherwise;
}

/* Before main, since a test may clear its environment. */
__attribute__((constructor)) static void start(void)
{
    if (sim.dir || !getenv("KFDSIM_DIR"))
        return;
    sim.dir = strdup(getenv("KFDSIM_DIR"));
    sim.gpus = setting("KFDSIM_GPUS", 1);
    sim.vram = (uint64_t)setting("KFDSIM_VRAM_MIB", 4096) << 20;
    sim.hip = setting("KFDSIM_HIP", 603);
    sim.trace = setting("KFDSIM_TRACE", 0);
    sim.no_legacy_ipc = !setting("KFDSIM_LEGACY_IPC", 1);
    sim.no_peers = !setting("KFDSIM_PEERS", 1);
    pthread_atfork(NULL, NULL, in_child);
}

static const char *redirect(const char *path, char *buffer)
{
    static const char *const ours[] = {"/dev/kfd", "/dev/dri/", "/sys/devices/virtual/kfd/"};
    for (int i = 0; path && i < 3; i++)
        if (!strncmp(path, ours[i], strlen(ours[i])) && (start(), sim.dir))
            return snprintf(buffer, PATH_MAX, "%s%s", sim.dir, path), buffer;
    return path;
}

/* By inode, because libdrm duplicates its descriptor. */
static int device_of(int fd)
{
    struct stat file;
    if (!nodes[KFD].st_ino || fstat(fd, &file))
        return NOT_OURS;
    for (int i = 0; i <= KFD; i++)
        if (file.st_ino == nodes[i].st_ino && file.st_dev == nodes[i].st_dev)
            return i;
    return NOT_OURS;
}

EXPORT int open(const char *path, int flags, ...)
{
    va_list list;
    va_start(list, flags);
    int mode = __OPEN_NEEDS_MODE(flags) ? va_arg(list, int) : 0, minor;
    va_end(list);
    char buffer[PATH_MAX];
    const char *real = redirect(path, buffer);
    int fd = openat(AT_FDCWD, real, flags, mode);
    if (fd < 0 || real == path)
        return fd;
    if (!strcmp(path, "/dev/kfd"))
        fstat(fd, &nodes[KFD]), kfd_open();
    else if (sscanf(path, "/dev/dri/renderD%d", &minor) == 1)
        fstat(fd, &nodes[minor - FIRST_MINOR]);
    return fd;
}
EXPORT int open64(const char *, int, ...) __attribute__((alias("open")));
EXPORT int __open_2(const char *path, int flags)
{
    return open(path, flags);
}
EXPORT int __open64_2(const char *path, int flags)
{
    return open(path, flags);
}

EXPORT FILE *fopen(const char *path, const char *mode)
{
    static __typeof__(&fopen) next; /* dlsym would clear the caller's dlerror each time */
    char buffer[PATH_MAX];
    if (!next)
        next = NEXT(fopen);
    return next(redirect(path, buffer), mode);
}

EXPORT DIR *opendir(const char *path)
{
    static __typeof__(&opendir) next;
    char buffer[PATH_MAX];
    if (!next)
        next = NEXT(opendir);
    return next(redirect(path, buffer));
}

EXPORT int ioctl(int fd, unsigned long request, ...)
{
    va_list list;
    va_start(list, request);
    void *args = va_arg(list, void *);
    va_end(list);
    int type = _IOC_TYPE(request), device = type == 'K' || type == 'd' ? device_of(fd) : NOT_OURS;
    if (device == NOT_OURS)
        return syscall(SYS_ioctl, fd, request, args);
    int saved = errno, number = _IOC_NR(request);
    int result = device == KFD ? kfd_ioctl(number, args) : drm_ioctl(device, number, args);
    if (result == -ENOTTY)
        say("ioctl %c %#x is not simulated", type, number);
    trace("ioctl %c %#x: %d", type, number, result);
    errno = result ? -result : saved;
    return result ? -1 : 0;
}

EXPORT void *mmap(void *address, size_t size, int prot, int flags, int fd, off_t offset)
{
    int device = fd >= 0 && flags & MAP_SHARED ? device_of(fd) : NOT_OURS;
    if (device == NOT_OURS)
        return raw_mmap(address, size, (long)prot, (long)flags, (long)fd, offset);
    if (device == KFD) /* doorbells and the HDP flush register: written, never read */
        return raw_mmap(address, size, (long)prot, (long)flags | MAP_ANONYMOUS, -1L, 0L);
    pthread_mutex_lock(&sim.lock);
    void *result = bo_mmap(address, size, prot, flags, offset);
    pthread_mutex_unlock(&sim.lock);
    return result;
}
EXPORT void *mmap64(void *, size_t, int, int, int, off64_t) __attribute__((alias("mmap")));

/* The CPU's view of real VRAM is VM_PFNMAP, which this call cannot read; ours is a file. */
EXPORT ssize_t process_vm_readv(pid_t pid, const struct iovec *local, unsigned long locals,
                                const struct iovec *remote, unsigned long remotes,
                                unsigned long flags)
{
    pthread_mutex_lock(&sim.lock);
    bool refused = remotes && pid == getpid() && is_vram((uintptr_t)remote->iov_base);
    pthread_mutex_unlock(&sim.lock);
    return refused ? (errno = EFAULT, -1)
                   : syscall(SYS_process_vm_readv, pid, local, locals, remote, remotes, flags);
}

/* The one library function that we replace. Without a name, libdrm takes all GPUs for one. */
EXPORT char *drmGetPrimaryDeviceNameFromFd(int fd)
{
    char *name = NULL;
    return device_of(fd) < 0 || asprintf(&name, "/dev/dri/card%d", device_of(fd)) < 0 ? NULL : name;
}

/* Older thunks share their performance counters' state in /dev/shm, where it would outlast the
 * machine, and where a process that is killed holding the semaphore would stop all others. */
EXPORT sem_t *sem_open(const char *name, int flags, ...)
{
    static __typeof__(&sem_open) next;
    static sem_t own;
    va_list list;
    va_start(list, flags);
    mode_t mode = flags & O_CREAT ? va_arg(list, mode_t) : 0;
    unsigned value = flags & O_CREAT ? va_arg(list, unsigned) : 0;
    va_end(list);
    if (strcmp(name, "hsakmt_semaphore") == 0)
        return sem_init(&own, 0, value) ? SEM_FAILED : &own;
    if (!next)
        next = NEXT(sem_open);
    return next(name, flags, mode, value);
}

EXPORT int shm_open(const char *name, int flags, mode_t mode)
{
    static __typeof__(&shm_open) next;
    if (strcmp(name, "/hsakmt_shared_mem") == 0)
        return memfd_create(name, MFD_CLOEXEC);
    if (!next)
        next = NEXT(shm_open);
    return next(name, flags, mode);
}
