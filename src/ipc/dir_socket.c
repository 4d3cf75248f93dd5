/* The sockets in the directory: listening, connecting, and finding neighbours of another BOOT. */
#include "base/fd.h"
#include "base/log.h"
#include "base/process.h"
#include "ipc/dir_private.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    BACKLOG = 65535,
    /* Sockets with another BOOT that one search tries. Those of other nodes all refuse. */
    MAX_PROBES = 1024,
};

/* A socket's path has room for 107 bytes, and batch systems make longer ones. */
static struct sockaddr_un dir_address(const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t room = sizeof(address.sun_path);
    if ((size_t)snprintf(address.sun_path, room, "%s/%s", dir.path, name) >= room)
        (void)snprintf(address.sun_path, room, "/proc/self/fd/%d/%s", dir.fd, name);
    return address;
}

static int dir_new_socket(void)
{
    if (dir.fd >= 0)
        return FD_NEW(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    errno = ENOENT;
    return -1;
}

static int dir_connect_under(uint32_t boot, uint64_t id)
{
    char name[NAME_SIZE];
    struct sockaddr_un address = dir_address(dir_name(name, boot, id, DIR_SOCKET));
    int fd = dir_new_socket();
    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) != 0) {
        fd_close(fd);
        fd = -1;
    }
    return fd;
}

int dir_connect(uint64_t id)
{
    int fd = -1;
    pthread_mutex_lock(&dir.lock);
    errno = ENOENT;
    for (size_t i = 0; i < dir.boot_count && fd < 0 && errno == ENOENT; i++)
        fd = dir_connect_under(dir.boots[i], id);
    pthread_mutex_unlock(&dir.lock);
    return fd;
}

bool dir_absent(int failure)
{
    return failure == ENOENT || failure == ECONNREFUSED;
}

/* A socket takes connections only on its own node. One that also has a name under a BOOT of ours
 * belongs to a process that already looks there. */
static void dir_adopt_boot_if_local(uint32_t boot, uint64_t id, enum dir_file file, void *arg)
{
    unsigned *probes = arg;
    if (file != DIR_SOCKET)
        return;
    pthread_mutex_lock(&dir.lock);
    bool known = dir_boot_index(boot) < dir.boot_count || dir.boot_count == MAX_BOOTS ||
                 ++*probes > MAX_PROBES;
    for (size_t i = 0; i < dir.boot_count && !known; i++)
        known = dir_has_under(dir.boots[i], id, DIR_SOCKET);
    int fd = known ? -1 : dir_connect_under(boot, id);
    if (!known && (fd >= 0 || errno == EAGAIN))
        dir.boots[dir.boot_count++] = boot;
    fd_close(fd);
    pthread_mutex_unlock(&dir.lock);
}

/* A socket that refuses is taken for a dead process's, so ours gets its name only once it listens.
 * If the first name is swept in that moment, the rename fails and we start again. */
static int dir_bind(ino_t *inode)
{
    char first[NAME_SIZE];
    char final[NAME_SIZE];
    struct stat made = {0};
    int fd = -1;
    pthread_mutex_lock(&dir.lock);
    struct sockaddr_un address =
        dir_address(dir_name(first, dir.boots[0], process_id(), DIR_NEW_SOCKET));
    dir_name(final, dir.boots[0], process_id(), DIR_SOCKET);
    for (int try = 0; try < RENAME_TRIES && (fd = dir_new_socket()) >= 0; try++) {
        if (bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0 &&
            fchmodat(dir.fd, first, 0600, 0) == 0 && fstatat(dir.fd, first, &made, 0) == 0 &&
            listen(fd, BACKLOG) == 0 && renameat(dir.fd, first, dir.fd, final) == 0)
            break;
        int failure = errno;
        (void)unlinkat(dir.fd, first, 0);
        fd_close(fd);
        fd = -1;
        errno = failure;
        if (failure != ENOENT)
            break;
    }
    pthread_mutex_unlock(&dir.lock);
    *inode = made.st_ino;
    return fd;
}

/* We listen before we look, so of two neighbours that start at once, at least one sees the other.
 */
int dir_listen(ino_t *inode)
{
    int fd = dir_bind(inode);
    int failure = fd < 0 ? errno : dir_walk(dir_adopt_boot_if_local, &(unsigned){0});
    if (!failure)
        return dir_link_under_other_boots(fd, DIR_SOCKET);
    fd_close(fd);
    errno = failure;
    return -1;
}
