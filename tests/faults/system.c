/* The stand-ins for the allocations and system calls that the library makes. */
#include "fault.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static bool fails(const char *function, int first, int second)
{
    int code;
    if (!fault_strikes(&(struct fallible){function, {first, second}, DENIES_NOTHING}, &code))
        return false;
    errno = code;
    return true;
}

/* `failure` is the result of a call that fails with the errno `first` or `second`. */
#define STAND_IN(type, name, parameters, arguments, failure, first, second)                        \
    type faulty_##name parameters                                                                  \
    {                                                                                              \
        return fails(#name, first, second) ? (failure) : name arguments;                           \
    }
#define ALLOCATOR(name, parameters, arguments)                                                     \
    STAND_IN(void *, name, parameters, arguments, NULL, ENOMEM, ENOMEM)
#define CALL(name, parameters, arguments, first, second)                                           \
    STAND_IN(int, name, parameters, arguments, -1, first, second)
#define TRANSFER(name, parameters, arguments, first, second)                                       \
    STAND_IN(ssize_t, name, parameters, arguments, -1, first, second)
#define THREAD_CALL(name, parameters, arguments, code)                                             \
    STAND_IN(int, name, parameters, arguments, errno, code, code)

typedef const char *text;
typedef const struct iovec *pieces;
typedef void handler(void);

// clang-format off
ALLOCATOR(malloc, (size_t a), (a))
ALLOCATOR(calloc, (size_t a, size_t b), (a, b))
ALLOCATOR(realloc, (void *a, size_t b), (a, b))
ALLOCATOR(aligned_alloc, (size_t a, size_t b), (a, b))
STAND_IN(void *, mmap, (void *a, size_t b, int c, int d, int e, off_t f), (a, b, c, d, e, f),
         MAP_FAILED, ENOMEM, EAGAIN)
CALL(shmget, (key_t a, size_t b, int c), (a, b, c), ENOSPC, ENOSYS)
STAND_IN(void *, shmat, (int a, const void *b, int c), (a, b, c), MAP_FAILED, ENOMEM, EACCES)
CALL(madvise, (void *a, size_t b, int c), (a, b, c), EAGAIN, ENOMEM)
CALL(msync, (void *a, size_t b, int c), (a, b, c), EBUSY, ENOSYS)
CALL(memfd_create, (text a, unsigned b), (a, b), ENFILE, ENOMEM)
CALL(pipe2, (int *a, int b), (a, b), ENFILE, EMFILE)

CALL(open, (text a, int b, mode_t c), (a, b, c), ENFILE, EMFILE)
CALL(openat, (int a, text b, int c, mode_t d), (a, b, c, d), ENFILE, EMFILE)
CALL(ioctl, (int a, unsigned long b, void *c), (a, b, c), ENOMEM, EINTR)
CALL(mkdir, (text a, mode_t b), (a, b), ENOMEM, ENOSPC)
CALL(chmod, (text a, mode_t b), (a, b), ENOMEM, EIO)
CALL(fchmod, (int a, mode_t b), (a, b), ENOMEM, EIO)
CALL(fchmodat, (int a, text b, mode_t c, int d), (a, b, c, d), ENOMEM, EIO)
CALL(stat, (text a, struct stat *b), (a, b), ENOMEM, EIO)
CALL(fstat, (int a, struct stat *b), (a, b), ENOMEM, EIO)
CALL(fstatat, (int a, text b, struct stat *c, int d), (a, b, c, d), ENOMEM, EIO)
CALL(ftruncate, (int a, off_t b), (a, b), ENOMEM, EIO)
STAND_IN(off_t, lseek, (int a, off_t b, int c), (a, b, c), -1, EINVAL, EIO)
CALL(renameat, (int a, text b, int c, text d), (a, b, c, d), ENOMEM, ENOSPC)
CALL(symlinkat, (text a, int b, text c), (a, b, c), ENOMEM, ENOSPC)
CALL(linkat, (int a, text b, int c, text d, int e), (a, b, c, d, e), ENOMEM, ENOSPC)
CALL(unlinkat, (int a, text b, int c), (a, b, c), ENOMEM, EIO)
TRANSFER(readlinkat, (int a, text b, char *c, size_t d), (a, b, c, d), ENOMEM, EIO)
TRANSFER(getdents64, (int a, void *b, size_t c), (a, b, c), ENOMEM, EIO)
TRANSFER(read, (int a, void *b, size_t c), (a, b, c), EINTR, ENOMEM)
TRANSFER(write, (int a, const void *b, size_t c), (a, b, c), EINTR, EIO)
TRANSFER(pread, (int a, void *b, size_t c, off_t d), (a, b, c, d), ENOMEM, EIO)
TRANSFER(pwrite, (int a, const void *b, size_t c, off_t d), (a, b, c, d), ENOMEM, ENOSPC)
STAND_IN(char *, getcwd, (char *a, size_t b), (a, b), NULL, ENOMEM, ENOENT)

CALL(socket, (int a, int b, int c), (a, b, c), ENOBUFS, EMFILE)
CALL(bind, (int a, const struct sockaddr *b, socklen_t c), (a, b, c), ENOMEM, ENOSPC)
CALL(listen, (int a, int b), (a, b), ENOMEM, ENOBUFS)
CALL(connect, (int a, const struct sockaddr *b, socklen_t c), (a, b, c), ENOMEM, EAGAIN)
CALL(accept4, (int a, struct sockaddr *b, socklen_t *c, int d), (a, b, c, d), ENOMEM, ENFILE)
CALL(getsockopt, (int a, int b, int c, void *d, socklen_t *e), (a, b, c, d, e), ENOMEM, ENOBUFS)
CALL(setsockopt, (int a, int b, int c, const void *d, socklen_t e), (a, b, c, d, e), ENOMEM, ENOBUFS)
TRANSFER(send, (int a, const void *b, size_t c, int d), (a, b, c, d), ENOMEM, ENOBUFS)
TRANSFER(sendmsg, (int a, const struct msghdr *b, int c), (a, b, c), EAGAIN, ENOBUFS)
TRANSFER(recvmsg, (int a, struct msghdr *b, int c), (a, b, c), EINTR, ENOMEM)

CALL(sem_wait, (sem_t *a), (a), EINTR, EINTR)
CALL(poll, (struct pollfd *a, nfds_t b, int c), (a, b, c), EINTR, ENOMEM)
CALL(epoll_create1, (int a), (a), ENOMEM, EMFILE)
CALL(epoll_wait, (int a, struct epoll_event *b, int c, int d), (a, b, c, d), EINTR, EINTR)
CALL(eventfd, (unsigned a, int b), (a, b), ENOMEM, EMFILE)
CALL(eventfd_read, (int a, eventfd_t *b), (a, b), EINTR, EAGAIN)
CALL(nanosleep, (const struct timespec *a, struct timespec *b), (a, b), EINTR, EINTR)

CALL(gethostname, (char *a, size_t b), (a, b), EPERM, ENOSYS)
CALL(getrlimit, (int a, struct rlimit *b), ((unsigned)a, b), EPERM, ENOSYS)
TRANSFER(getrandom, (void *a, size_t b, unsigned c), (a, b, c), EAGAIN, ENOSYS)
TRANSFER(process_vm_readv, (pid_t a, pieces b, size_t c, pieces d, size_t e, size_t f),
         (a, b, c, d, e, f), ENOMEM, EPERM)
TRANSFER(process_vm_writev, (pid_t a, pieces b, size_t c, pieces d, size_t e, size_t f),
         (a, b, c, d, e, f), ENOMEM, EPERM)

CALL(atexit, (handler *a), (a), ENOMEM, ENOMEM)
THREAD_CALL(pthread_atfork, (handler *a, handler *b, handler *c), (a, b, c), ENOMEM)
THREAD_CALL(pthread_create, (pthread_t *a, const pthread_attr_t *b, void *(*c)(void *), void *d),
            (a, b, c, d), EAGAIN)
THREAD_CALL(pthread_key_create, (pthread_key_t *a, void (*b)(void *)), (a, b), EAGAIN)
THREAD_CALL(pthread_setname_np, (pthread_t a, text b), (a, b), ENFILE)
// clang-format on

/* Of the rest, only the uses that need a resource can fail. */

int faulty_fcntl(int fd, int command, long argument)
{
    bool fallible = command != F_GETFD && command != F_SETFD;
    return fallible && fails("fcntl", EMFILE, ENOMEM) ? -1 : fcntl(fd, command, argument);
}

long faulty_syscall(long number, long a, long b, long c, long d, long e, long f)
{
    return number != SYS_futex && fails("syscall", ENOMEM, EMFILE)
               ? -1
               : syscall(number, a, b, c, d, e, f);
}

int faulty_shmctl(int id, int command, struct shmid_ds *facts)
{
    return command == IPC_STAT && fails("shmctl", EINVAL, EACCES) ? -1 : shmctl(id, command, facts);
}

int faulty_epoll_ctl(int set, int operation, int fd, struct epoll_event *event)
{
    return operation == EPOLL_CTL_ADD && fails("epoll_ctl", ENOMEM, ENOSPC)
               ? -1
               : epoll_ctl(set, operation, fd, event);
}

int faulty_pthread_setspecific(pthread_key_t key, const void *value)
{
    return value && !pthread_getspecific(key) && fails("pthread_setspecific", ENOMEM, ENOMEM)
               ? errno
               : pthread_setspecific(key, value);
}
