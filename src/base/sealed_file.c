/* In a program that has closed its standard streams, a new or a received fd can get one of their
 * numbers, and another thread may print to it at once. That text must not reach the memory. */
#include "base/sealed_file.h"

#include "base/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

/* A file that has had such a number is not used. It only keeps the next from getting the same. */
static int memfd_create_untouched(const char *name)
{
    int plugs[STDERR_FILENO + 1];
    int count = 0;
    int fd;
    while ((fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING)) >= 0 && fd <= STDERR_FILENO &&
           count <= STDERR_FILENO)
        plugs[count++] = fd;
    int failure = errno;
    while (count > 0)
        close(plugs[--count]);
    errno = failure;
    return fd;
}

int sealed_file_create(const char *name, size_t size)
{
    int fd = FD_NEW(memfd_create_untouched(name));
    /* Every copy of the fd shares the offset, and at the end the seal refuses a write. */
    if (fd >= 0 && ftruncate(fd, (off_t)size) == 0 &&
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0 &&
        lseek(fd, 0, SEEK_END) >= 0)
        return fd;
    fd_close(fd);
    return -1;
}
