/* The libc calls by which the thunk and libdrm reach the kernel. */
#undef _FORTIFY_SOURCE /* It would define open inline. */
#include "sim.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <semaphore.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>

/* Declares `next`, libc's function. It is looked up once, since dlsym clears the caller's dlerror,
 * and the thunk takes any pending dlerror for its own. */
#define FIND_NEXT(name)                                                                            \
    static __typeof__(&(name)) _Atomic next;                                                       \
    if (!next)                                                                                     \
    next = (__typeof__(&(name)))dlsym(RTLD_NEXT, #name)

#define RENDER_NODE "/dev/dri/renderD"

/* A device is a GPU's render node, or one of these. */
enum {
    DEVICE_KFD = MAX_GPUS,
    DEVICE_OTHER = -1
};

struct sim sim = {.lock = PTHREAD_MUTEX_INITIALIZER};
static struct stat devices[DEVICE_KFD + 1];

void sim_log(const char *format, ...)
{
    char text[512];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    dprintf(STDERR_FILENO, "kfdsim[%d]: %s\n", getpid(), text);
}

void *sim_alloc(size_t size)
{
    void *memory = calloc(1, size);
    if (!memory) {
        sim_log("out of memory");
        abort();
    }
    return memory;
}

uint64_t sim_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

struct timespec sim_deadline(uint64_t from_now_ns)
{
    uint64_t ns = sim_now_ns() + from_now_ns;
    return (struct timespec){(time_t)(ns / 1000000000), (long)(ns % 1000000000)};
}

int raw_open(const char *path, int flags)
{
    return (int)syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, 0666);
}

void *raw_mmap(void *address, size_t size, int prot, int flags, int fd, off_t offset)
{
    return (void *)syscall(SYS_mmap, address, size, (long)prot, (long)flags, (long)fd, offset);
}

static void shim_in_child(void)
{
    pthread_mutex_init(&sim.lock, NULL);
    engine_forget();
    events_forget();
    kfd_forget();
    drm_forget();
    vm_forget();
    bo_forget();
}

static int shim_setting(const char *name, int otherwise)
{
    const char *value = getenv(name);
    return value ? (int)strtol(value, NULL, 10) : otherwise;
}

/* Before main, since a test may clear its environment. Another constructor may need it sooner. */
__attribute__((constructor)) static void shim_start(void)
{
    const char *dir = sim.dir ? NULL : getenv("KFDSIM_DIR");
    if (!dir)
        return;
    sim.dir = strdup(dir);
    sim.gpus = shim_setting("KFDSIM_GPUS", 0);
    sim.vram_bytes = (uint64_t)shim_setting("KFDSIM_VRAM_MIB", 0) << 20;
    sim.hip_release = shim_setting("KFDSIM_HIP", 0);
    sim.trace = shim_setting("KFDSIM_TRACE", 0);
    sim.legacy_ipc = shim_setting("KFDSIM_LEGACY_IPC", 1);
    sim.peers = shim_setting("KFDSIM_PEERS", 1);
    pthread_atfork(NULL, NULL, shim_in_child);
}

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* The driver's files are plain ones, which run.sh has written in sim.dir. */
static const char *shim_redirect(const char *path, char buffer[PATH_MAX])
{
    if (!path || !(starts_with(path, "/dev/kfd") || starts_with(path, "/dev/dri/") ||
                   starts_with(path, "/sys/devices/virtual/kfd/")))
        return path;
    shim_start();
    if (!sim.dir)
        return path;
    snprintf(buffer, PATH_MAX, "%s%s", sim.dir, path);
    return buffer;
}

/* By inode, because libdrm duplicates its descriptor. */
static int shim_device_of(int fd)
{
    struct stat file;
    if (!devices[DEVICE_KFD].st_ino || fstat(fd, &file) != 0)
        return DEVICE_OTHER;
    for (int i = 0; i <= DEVICE_KFD; i++)
        if (file.st_ino == devices[i].st_ino && file.st_dev == devices[i].st_dev)
            return i;
    return DEVICE_OTHER;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved

EXPORT int open(const char *path, int flags, ...)
{
    va_list args;
    va_start(args, flags);
    mode_t mode = __OPEN_NEEDS_MODE(flags) ? va_arg(args, mode_t) : 0;
    va_end(args);
    char buffer[PATH_MAX];
    const char *real = shim_redirect(path, buffer);
    int fd = openat(AT_FDCWD, real, flags, mode);
    if (fd < 0 || real == path)
        return fd;
    if (strcmp(path, "/dev/kfd") == 0) {
        fstat(fd, &devices[DEVICE_KFD]);
        kfd_open();
    } else if (starts_with(path, RENDER_NODE)) {
        fstat(fd, &devices[strtol(path + strlen(RENDER_NODE), NULL, 10) - FIRST_MINOR]);
    }
    return fd;
}
EXPORT int open64(const char *path, int flags, ...) __attribute__((alias("open")));

/* What _FORTIFY_SOURCE makes of an open without a mode. */
EXPORT int __open_2(const char *path, int flags)
{
    return open(path, flags);
}
EXPORT int __open64_2(const char *path, int flags) __attribute__((alias("__open_2")));

EXPORT FILE *fopen(const char *path, const char *mode)
{
    char buffer[PATH_MAX];
    FIND_NEXT(fopen);
    return next(shim_redirect(path, buffer), mode);
}

EXPORT DIR *opendir(const char *path)
{
    char buffer[PATH_MAX];
    FIND_NEXT(opendir);
    return next(shim_redirect(path, buffer));
}

EXPORT int ioctl(int fd, unsigned long request, ...)
{
    va_list list;
    va_start(list, request);
    void *args = va_arg(list, void *);
    va_end(list);
    int type = _IOC_TYPE(request);
    int device = type == 'K' || type == 'd' ? shim_device_of(fd) : DEVICE_OTHER;
    if (device == DEVICE_OTHER)
        return (int)syscall(SYS_ioctl, fd, request, args);

    int saved = errno;
    unsigned number = _IOC_NR(request); /* Not the size: some structs grow between releases. */
    int result = device == DEVICE_KFD ? kfd_ioctl(number, args) : drm_ioctl(device, number, args);
    if (result == -ENOTTY)
        sim_log("ioctl %c %#x is not simulated", type, number);
    sim_trace("ioctl %c %#x: %d", type, number, result);
    errno = result ? -result : saved;
    return result ? -1 : 0;
}

EXPORT void *mmap(void *address, size_t size, int prot, int flags, int fd, off_t offset)
{
    int device = fd >= 0 && flags & MAP_SHARED ? shim_device_of(fd) : DEVICE_OTHER;
    if (device == DEVICE_OTHER)
        return raw_mmap(address, size, prot, flags, fd, offset);
    if (device == DEVICE_KFD) /* Doorbells and the HDP flush register: written, never read. */
        return raw_mmap(address, size, prot, flags | MAP_ANONYMOUS, -1, 0);
    pthread_mutex_lock(&sim.lock);
    void *mapped = bo_mmap(address, size, prot, flags, (uint64_t)offset);
    pthread_mutex_unlock(&sim.lock);
    return mapped;
}
EXPORT void *mmap64(void *address, size_t size, int prot, int flags, int fd, off64_t offset)
    __attribute__((alias("mmap")));

/* The CPU's view of real VRAM is VM_PFNMAP, which this call cannot read; ours is a file. */
EXPORT ssize_t process_vm_readv(pid_t pid, const struct iovec *local, unsigned long local_count,
                                const struct iovec *remote, unsigned long remote_count,
                                unsigned long flags)
{
    pthread_mutex_lock(&sim.lock);
    bool refused = remote_count && pid == getpid() && vm_is_vram((uintptr_t)remote->iov_base);
    pthread_mutex_unlock(&sim.lock);
    if (refused) {
        errno = EFAULT;
        return -1;
    }
    return syscall(SYS_process_vm_readv, pid, local, local_count, remote, remote_count, flags);
}

/* 5.2's thunk shares its performance counters' state in /dev/shm, where it would outlast the
 * machine, and where a process that is killed holding the semaphore would stop all others. */
EXPORT sem_t *sem_open(const char *name, int flags, ...)
{
    static sem_t own;
    va_list args;
    va_start(args, flags);
    mode_t mode = flags & O_CREAT ? va_arg(args, mode_t) : 0;
    unsigned value = flags & O_CREAT ? va_arg(args, unsigned) : 0;
    va_end(args);
    if (strcmp(name, "hsakmt_semaphore") == 0)
        return sem_init(&own, 0, value) == 0 ? &own : SEM_FAILED;
    FIND_NEXT(sem_open);
    return next(name, flags, mode, value);
}

EXPORT int shm_open(const char *name, int flags, mode_t mode)
{
    if (strcmp(name, "/hsakmt_shared_mem") == 0)
        return memfd_create(name, MFD_CLOEXEC);
    FIND_NEXT(shm_open);
    return next(name, flags, mode);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

/* libdrm's own wants a character device. Without a name, it takes all GPUs for one. */
EXPORT char *drmGetPrimaryDeviceNameFromFd(int fd)
{
    char *name = NULL;
    int device = shim_device_of(fd);
    return device != DEVICE_OTHER && asprintf(&name, "/dev/dri/card%d", device) >= 0 ? name : NULL;
}
