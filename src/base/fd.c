/* The registry of the library's file descriptors: one bit each. */
#include "base/fd.h"

#include "base/error.h"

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

/* Older C libraries lack these. The numbers are the same on x86-64 and aarch64. */
#ifndef SYS_pidfd_getfd
#define SYS_pidfd_getfd 438
#endif
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif

/* Guards the bits. Never held across a call that can block, which includes the close of any fd but
 * the witness: a driver's can wait for its device. No lock is taken under it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
FORK_ZEROES(lock);
static uint64_t *bits;
static size_t words;
/* One end of a pipe, made with the first of our fds. If its number no longer names that
 * inode, the program has closed our fds. */
static _Atomic int witness = -1;
static struct stat witness_file;
static atomic_bool lost;

/* The first of the spare numbers. The program may change its limit at any time. */
static int fd_ceiling(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0 || files.rlim_cur > INT_MAX)
        return INT_MAX - FD_SPARE;
    return (int)files.rlim_cur - FD_SPARE;
}

static bool fd_is_registered(int fd)
{
    return (size_t)fd / 64 < words && (bits[fd / 64] >> (fd % 64) & 1);
}

static bool fd_grow_bits(int fd)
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
static int fd_above_standard_streams(int fd)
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

/* With the lock held. */
static bool fd_set_bit(int fd)
{
    if (!fd_grow_bits(fd))
        return false;
    bits[fd / 64] |= UINT64_C(1) << (fd % 64);
    return true;
}

/* If it cannot be made now, it is tried again with the next fd. */
static void fd_make_witness(void)
{
    int ends[2];
    fork_lock(&lock);
    if (witness < 0 && pipe2(ends, O_CLOEXEC) == 0) {
        close(ends[1]);
        int fd = fd_above_standard_streams(ends[0]);
        if (fd < fd_ceiling() && fstat(fd, &witness_file) == 0 && fd_set_bit(fd))
            witness = fd;
        else
            close(fd);
    }
    fork_unlock(&lock);
}

void fd_begin(enum fork_section section)
{
    fork_bar(section);
    if (witness < 0)
        fd_make_witness();
}

static bool fd_add(int fd)
{
    fork_lock(&lock);
    bool added = fd_set_bit(fd);
    fork_unlock(&lock);
    return added;
}

bool fd_register(int fd)
{
    int failure = fd >= fd_ceiling() ? EMFILE : fd_add(fd) ? 0 : ENOMEM;
    if (failure) {
        close(fd);
        errno = failure;
    }
    return !failure;
}

int fd_end_keeping(int fd)
{
    fd = fd_above_standard_streams(fd);
    if (fd >= 0)
        (void)fd_add(fd);
    fork_unbar();
    return fd;
}

int fd_end(int fd)
{
    fd = fd_above_standard_streams(fd);
    if (fd >= 0 && !fd_register(fd))
        fd = -1;
    fork_unbar();
    return fd;
}

void fd_close(int fd)
{
    if (fd < 0)
        return;
    int saved_errno = errno;
    fork_bar(FORK_SLOW);
    pthread_mutex_lock(&lock);
    bool registered = fd_is_registered(fd);
    if (registered)
        bits[fd / 64] &= ~(UINT64_C(1) << (fd % 64));
    pthread_mutex_unlock(&lock);
    if (!registered || !fd_are_lost())
        close(fd);
    fork_unbar();
    errno = saved_errno;
}

/* Has the kernel find the free numbers below `end`: two calls for each, however many are taken. */
static int fd_count_gaps(int end, int wanted)
{
    int room = 0;
    fd_begin(FORK_BRIEF);
    bool usable = !fd_are_lost();
    for (int from = STDERR_FILENO + 1; usable && room < wanted; room++) {
        int fd = fcntl(witness, F_DUPFD_CLOEXEC, from);
        if (fd >= 0)
            close(fd);
        if (fd < 0 || fd >= end)
            break;
        from = fd + 1;
    }
    fork_unbar();
    return room;
}

int fd_room(int wanted)
{
    enum {
        MOST_TAKEN = 16
    };
    /* Unless the table is nearly full, its highest numbers are free. */
    int room = 0;
    int end = fd_ceiling();
    for (int taken = 0; end > STDERR_FILENO + 1 && room < wanted && taken < MOST_TAKEN;) {
        bool vacant = fcntl(--end, F_GETFD) < 0;
        room += vacant;
        taken += !vacant;
    }
    return room < wanted ? room + fd_count_gaps(end, wanted - room) : room;
}

bool fd_size_allowed(size_t size)
{
    struct rlimit largest;
    return getrlimit(RLIMIT_FSIZE, &largest) != 0 || size <= largest.rlim_cur;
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
}
FORK_CALLS(fd_close_all_in_child);

static bool fd_is_same_file(int fd, const struct stat *file)
{
    struct stat other;
    return fd_examine(fd, &other) && other.st_dev == file->st_dev && other.st_ino == file->st_ino;
}

void fd_list_copies(int original, struct fd_copies *copies)
{
    /* A new fd gets the lowest free number, unless other threads take this many first. */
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
        if (flags == 0 && fd_is_same_file(copies->end, &file))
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
        } else if (fcntl(fd, F_GETFD) == 0 && fd_is_same_file(fd, &file)) {
            (void)fcntl(fd, F_SETFD, FD_CLOEXEC);
            return;
        }
    }
}

int fd_take(int pid, int fd)
{
    int process = FD_NEW((int)syscall(SYS_pidfd_open, pid, 0));
    int copy = process < 0 ? -1 : FD_NEW((int)syscall(SYS_pidfd_getfd, process, fd, 0));
    fd_close(process);
    return copy;
}

bool fd_examine(int fd, struct stat *buffer)
{
    return syscall(SYS_fstat, fd, buffer) == 0;
}
