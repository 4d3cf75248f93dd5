/* The registry of the library's file descriptors: one bit each. */
#include "base/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

/* Guards the bits, and keeps a fork from falling between a descriptor's birth and its bit. Only
 * the log's lock comes after it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t *bits;
static size_t words;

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

void fd_begin(void)
{
    pthread_mutex_lock(&lock);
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

/* A daemon has closed its standard streams, and will dup2() over them or print to them. */
static int above_standard_streams(int fd)
{
    int moved = fd >= 0 && fd <= STDERR_FILENO ? fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1) : -1;
    if (moved < 0)
        return fd;
    close(fd);
    return moved;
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

void fd_close(int fd)
{
    if (fd < 0)
        return;
    int saved_errno = errno;
    pthread_mutex_lock(&lock);
    if (is_registered(fd))
        bits[fd / 64] &= ~(UINT64_C(1) << (fd % 64));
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

void fd_before_fork(void)
{
    pthread_mutex_lock(&lock);
}

void fd_after_fork(bool child)
{
    for (size_t word = 0; child && word < words; word++)
        for (; bits[word]; bits[word] &= bits[word] - 1)
            close((int)word * 64 + __builtin_ctzll(bits[word]));
    pthread_mutex_unlock(&lock);
}
