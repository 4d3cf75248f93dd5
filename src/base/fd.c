/* The registry of the library's file descriptors: one bit each. */
#include "base/fd.h"

#include "base/error.h"
#include "base/fork.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Read-locked across a driver call that makes a descriptor, and write-locked across a fork. A fork
 * that is waiting keeps no reader out. Comes before `lock`. */
static pthread_rwlock_t fork_lock = PTHREAD_RWLOCK_INITIALIZER;
/* Guards the bits, and keeps a fork from falling between a descriptor's birth and its bit. The
 * service thread needs it, so it is never held across a driver call. Only the log's lock comes
 * after it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t *bits;
static size_t words;
/* One end of a pipe, made with the first of our descriptors and kept only for its inode. */
static _Atomic int witness = -1;
static struct stat witness_file;
static atomic_bool lost;

/* The first of the spare numbers. The program may change its limit at any time. */
static int ceiling(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0 || files.rlim_cur > INT_MAX)
        return INT_MAX - FD_SPARE;
    return (int)files.rlim_cur - FD_SPARE;
}

static bool is_registered(int fd)
{
    return (size_t)fd / 64 < words && (bits[fd / 64] >> (fd % 64) & 1);
}

static bool cover(int fd)
{
    size_t needed = (size_t)fd / 64 + 1;
    if (needed <= words)
        return true;
    uint64_t *grown = realloc(bits, 2 * needed * sizeof(*bits));
    if (!grown)
        return false;
    memset(grown + words, 0, (2 * needed - words) * sizeof(*bits));
    bits = grown;
    words = 2 * needed;
    return true;
}

/* A daemon has closed its standard streams, and will dup2() over them or print to them. */
static int above_standard_streams(int fd)
{
    int moved = fd >= 0 && fd <= STDERR_FILENO ? fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1) : -1;
    if (moved < 0)
        return fd;
    close(fd);
    return moved;
}

bool fd_are_lost(void)
{
    int fd = witness;
    int saved_errno = errno;
    struct stat now;
    if (!lost && fd >= 0 &&
        (fstat(fd, &now) == 0
             ? now.st_ino != witness_file.st_ino || now.st_dev != witness_file.st_dev
             : errno == EBADF))
        lost = true;
    errno = lost ? EBADF : saved_errno;
    return lost;
}

ipccache_status_t fd_lost_error(void)
{
    return error_driver(
        IPCCACHE_ERR_DRIVER, EBADF,
        "the program has closed the library's file descriptors (closefrom, or a loop "
        "over all); it may do so only before its first call, or in a forked child");
}

/* If it cannot be made now, it is tried again with the next descriptor. */
static void make_witness(void)
{
    int ends[2];
    if (witness >= 0 || pipe2(ends, O_CLOEXEC) != 0)
        return;
    close(ends[1]);
    int fd = above_standard_streams(ends[0]);
    if (fstat(fd, &witness_file) != 0)
        close(fd);
    else if (fd_register(fd))
        witness = fd;
}

void fd_begin(void)
{
    pthread_mutex_lock(&lock);
    make_witness();
}

bool fd_register(int fd)
{
    int failure = fd >= ceiling() ? EMFILE : 0;
    if (!failure && !cover(fd))
        failure = ENOMEM;
    if (failure) {
        close(fd);
        errno = failure;
        return false;
    }
    bits[fd / 64] |= UINT64_C(1) << (fd % 64);
    return true;
}

int fd_end_keeping(int fd)
{
    fd = above_standard_streams(fd);
    if (fd >= 0 && cover(fd))
        bits[fd / 64] |= UINT64_C(1) << (fd % 64);
    pthread_mutex_unlock(&lock);
    return fd;
}

int fd_end(int fd)
{
    fd = above_standard_streams(fd);
    if (fd >= 0 && !fd_register(fd))
        fd = -1;
    pthread_mutex_unlock(&lock);
    return fd;
}

void fd_bar_forks(void)
{
    pthread_rwlock_rdlock(&fork_lock);
}

void fd_allow_forks(void)
{
    pthread_rwlock_unlock(&fork_lock);
}

int fd_end_from_driver(int fd, bool keep)
{
    if (fd >= 0)
        fd = keep ? FD_KEEP(fd) : FD_NEW(fd);
    fd_allow_forks();
    return fd;
}

void fd_close(int fd)
{
    if (fd < 0)
        return;
    int saved_errno = errno;
    pthread_mutex_lock(&lock);
    bool registered = is_registered(fd);
    if (registered)
        bits[fd / 64] &= ~(UINT64_C(1) << (fd % 64));
    if (!registered || !fd_are_lost())
        close(fd);
    pthread_mutex_unlock(&lock);
    errno = saved_errno;
}

int fd_room(int wanted)
{
    /* From the top, where the free numbers are. */
    int room = 0;
    pthread_mutex_lock(&lock);
    for (int fd = ceiling() - 1; fd > STDERR_FILENO && room < wanted; fd--)
        room += !is_registered(fd) && fcntl(fd, F_GETFD) < 0;
    pthread_mutex_unlock(&lock);
    return room;
}

bool fd_size_allowed(size_t size)
{
    struct rlimit largest;
    return getrlimit(RLIMIT_FSIZE, &largest) != 0 || size <= largest.rlim_cur;
}

static void fd_await_drivers(void)
{
    pthread_rwlock_wrlock(&fork_lock);
}

/* The C library knows the writer by its thread id, which is another in the child. */
static void fd_reset_fork_lock(void)
{
    fork_lock = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER;
}

FORK_LOCKS(FORK_DRIVER_FDS, fd_await_drivers, fd_allow_forks, fd_reset_fork_lock);

static void fd_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void fd_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

static void fd_close_all_in_child(void)
{
    bool ours = !fd_are_lost();
    for (size_t word = 0; word < words; word++)
        for (; bits[word]; bits[word] &= bits[word] - 1)
            if (ours)
                close((int)word * 64 + __builtin_ctzll(bits[word]));
    witness = -1;
    lost = false;
    fd_unlock();
}

FORK_LOCKS(FORK_FD_REGISTRY, fd_lock, fd_unlock, fd_close_all_in_child);

static bool is_same_file(int fd, const struct stat *file)
{
    struct stat other;
    return fd_examine(fd, &other) && other.st_dev == file->st_dev && other.st_ino == file->st_ino;
}

void fd_list_copies(int original, struct fd_copies *copies)
{
    /* A new descriptor gets the lowest free number, unless other threads take this many first. */
    enum {
        FREE_NUMBERS = 128
    };
    struct stat file;
    copies->end = 0;
    copies->count = 0;
    if (original < 0 || !fd_examine(original, &file))
        return;
    for (int unused = 0; unused < FREE_NUMBERS && copies->count < FD_COPIES_MAX; copies->end++) {
        int flags = fcntl(copies->end, F_GETFD);
        unused += flags < 0;
        if (flags == 0 && is_same_file(copies->end, &file))
            copies->fds[copies->count++] = copies->end;
    }
}

void fd_close_new_copy_on_exec(int original, const struct fd_copies *before)
{
    struct stat file;
    if (original < 0 || !fd_examine(original, &file))
        return;
    size_t old = 0;
    for (int fd = 0; fd < before->end; fd++) {
        if (old < before->count && before->fds[old] == fd) {
            old++;
        } else if (fcntl(fd, F_GETFD) == 0 && is_same_file(fd, &file)) {
            (void)fcntl(fd, F_SETFD, FD_CLOEXEC);
            return;
        }
    }
}

bool fd_examine(int fd, struct stat *buffer)
{
    return syscall(SYS_fstat, fd, buffer) == 0;
}
