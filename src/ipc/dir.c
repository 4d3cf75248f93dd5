/* Every use of the directory goes through one checked descriptor of it. */
#include "ipc/dir.h"

#include "base/fd.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/process.h"
#include "base/settings.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    NAME_SIZE = 32,
    ID_AT = 9,
    LOCATOR_SIZE = 64,
    LISTEN_TRIES = 8,
    BACKLOG = 65535
};

static const char *const endings[DIR_FILE_KINDS] = {"sock", "new", "live", "link"};

/* Guards `dir`, and is held across each use of its descriptor. It is taken under the cache's and
 * the exports' locks, and comes before those of the descriptor registry and the settings. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    int fd;
    struct stat identity;
    _Atomic uint32_t mark;
    _Atomic uint32_t boot;
    char path[PATH_MAX];
} dir = {.fd = -1};

/* Gives 0 or an errno. The host's name stands in only where the id can never be read: a process
 * that used it for a passing shortage would not be found by the others for the rest of its life. */
static int learn_boot(void)
{
    if (dir.boot)
        return 0;
    char text[HOST_NAME_MAX + 1] = "";
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    int failure = fd < 0 || read(fd, text, sizeof(text) - 1) < 0 ? errno : 0;
    fd_close(fd);
    if (failure == EMFILE || failure == ENFILE || failure == ENOMEM || failure == EINTR)
        return failure;
    if (!*text)
        (void)gethostname(text, sizeof(text) - 1);
    dir.boot = (uint32_t)hash64(text, strlen(text), 0);
    return 0;
}

static void make_directories(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        (void)mkdir(path, 0700);
        *slash = '/';
    }
}

static ipccache_status_t open_checked(int *fd, struct stat *identity)
{
    int failure = learn_boot();
    if (failure)
        return error_system(failure, "cannot read the boot id, which names files in IPCCACHE_DIR");
    int made = mkdir(dir.path, 0700);
    if (made != 0 && errno == ENOENT) {
        make_directories(dir.path);
        made = mkdir(dir.path, 0700);
    }
    if (made != 0 && errno != EEXIST)
        return error_system(errno, "cannot make IPCCACHE_DIR %s", dir.path);
    if (made == 0)
        (void)chmod(dir.path, 0700); /* whatever the umask */
    *fd = FD_NEW(open(dir.path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (*fd < 0)
        return error_system(errno, "cannot open IPCCACHE_DIR %s", dir.path);

    ipccache_status_t status = IPCCACHE_SUCCESS;
    if (fstat(*fd, identity) != 0)
        status = error_system(errno, "cannot examine IPCCACHE_DIR %s", dir.path);
    else if (identity->st_uid != geteuid())
        status = error_set(IPCCACHE_ERR_ACCESS,
                           "IPCCACHE_DIR %s belongs to user %u; name a directory of your own",
                           dir.path, (unsigned)identity->st_uid);
    else if (identity->st_mode & (S_IWGRP | S_IWOTH))
        status = error_set(IPCCACHE_ERR_ACCESS,
                           "others can write to IPCCACHE_DIR %s; give it mode 0700", dir.path);
    if (status != IPCCACHE_SUCCESS)
        fd_close(*fd);
    return status;
}

static uint32_t mark_of(const struct stat *identity)
{
    uint64_t parts[] = {dir.boot, identity->st_dev, identity->st_ino};
    return (uint32_t)hash64(parts, sizeof(parts), 0) | 1;
}

uint32_t dir_peek_mark(void)
{
    char path[PATH_MAX];
    struct stat identity;
    settings_dir(path);
    return stat(path, &identity) == 0 && learn_boot() == 0 ? mark_of(&identity) : 0;
}

static bool is_current(void)
{
    struct stat now;
    return dir.fd >= 0 && stat(dir.path, &now) == 0 && now.st_dev == dir.identity.st_dev &&
           now.st_ino == dir.identity.st_ino;
}

ipccache_status_t dir_open(void)
{
    ipccache_status_t status = IPCCACHE_SUCCESS;
    pthread_mutex_lock(&lock);
    if (!is_current()) {
        fd_close(dir.fd);
        settings_dir(dir.path);
        status = open_checked(&dir.fd, &dir.identity);
        dir.mark = status == IPCCACHE_SUCCESS ? mark_of(&dir.identity) : 0;
        dir.fd = status == IPCCACHE_SUCCESS ? dir.fd : -1;
    }
    pthread_mutex_unlock(&lock);
    return status;
}

uint32_t dir_mark(void)
{
    return dir.mark;
}

static const char *name_of(char name[NAME_SIZE], uint64_t id, enum dir_file file)
{
    (void)snprintf(name, NAME_SIZE, "%08" PRIx32 "-%016" PRIx64 ".%s", (uint32_t)dir.boot, id,
                   endings[file]);
    return name;
}

/* A socket's path has room for 107 bytes, and batch systems make longer ones. */
static struct sockaddr_un address_of(const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t room = sizeof(address.sun_path);
    if ((size_t)snprintf(address.sun_path, room, "%s/%s", dir.path, name) >= room)
        (void)snprintf(address.sun_path, room, "/proc/self/fd/%d/%s", dir.fd, name);
    return address;
}

static int new_socket(void)
{
    if (dir.fd >= 0)
        return FD_NEW(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    errno = ENOENT;
    return -1;
}

/* A socket that refuses is taken for a dead process's, so ours gets its name only once it listens.
 * If the first name is swept in that moment, the rename fails and we start again. */
int dir_listen(void)
{
    char first[NAME_SIZE];
    char final[NAME_SIZE];
    int fd = -1;
    pthread_mutex_lock(&lock);
    struct sockaddr_un address = address_of(name_of(first, process_id(), DIR_NEW_SOCKET));
    name_of(final, process_id(), DIR_SOCKET);
    for (int try = 0; try < LISTEN_TRIES && (fd = new_socket()) >= 0; try++) {
        if (bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0 &&
            fchmodat(dir.fd, first, 0600, 0) == 0 && listen(fd, BACKLOG) == 0 &&
            renameat(dir.fd, first, dir.fd, final) == 0)
            break;
        int failure = errno;
        (void)unlinkat(dir.fd, first, 0);
        fd_close(fd);
        fd = -1;
        errno = failure;
        if (failure != ENOENT)
            break;
    }
    pthread_mutex_unlock(&lock);
    return fd;
}

int dir_connect(uint64_t id)
{
    char name[NAME_SIZE];
    pthread_mutex_lock(&lock);
    struct sockaddr_un address = address_of(name_of(name, id, DIR_SOCKET));
    int fd = new_socket();
    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) != 0) {
        fd_close(fd);
        fd = -1;
    }
    pthread_mutex_unlock(&lock);
    return fd;
}

bool dir_absent(int failure)
{
    return failure == ENOENT || failure == ECONNREFUSED;
}

int dir_open_file(uint64_t id, enum dir_file file, int flags)
{
    char name[NAME_SIZE];
    pthread_mutex_lock(&lock);
    name_of(name, id, file);
    int fd = FD_NEW(openat(dir.fd, name, flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600));
    if (fd >= 0 && (flags & O_CREAT))
        (void)fchmod(fd, 0600);
    pthread_mutex_unlock(&lock);
    return fd;
}

bool dir_has(uint64_t id, enum dir_file file)
{
    char name[NAME_SIZE];
    struct stat found;
    pthread_mutex_lock(&lock);
    bool has = fstatat(dir.fd, name_of(name, id, file), &found, AT_SYMLINK_NOFOLLOW) == 0 ||
               (errno != ENOENT && errno != EBADF);
    pthread_mutex_unlock(&lock);
    return has;
}

void dir_remove(uint64_t id, enum dir_file file)
{
    char name[NAME_SIZE];
    pthread_mutex_lock(&lock);
    (void)unlinkat(dir.fd, name_of(name, id, file), 0);
    pthread_mutex_unlock(&lock);
}

static void visit_entry(const char *entry, void (*visit)(uint64_t, enum dir_file, void *),
                        void *arg)
{
    if (strlen(entry) <= ID_AT)
        return;
    uint64_t id = strtoull(entry + ID_AT, NULL, 16);
    char name[NAME_SIZE];
    for (enum dir_file file = 0; file < DIR_FILE_KINDS; file++)
        if (strcmp(entry, name_of(name, id, file)) == 0)
            visit(id, file, arg);
}

int dir_scan(void (*visit)(uint64_t id, enum dir_file file, void *arg), void *arg)
{
    pthread_mutex_lock(&lock);
    int fd = FD_NEW(openat(dir.fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    pthread_mutex_unlock(&lock);
    if (fd < 0)
        return errno;
    /* Not readdir(), whose closedir() would close the descriptor behind the registry's back. */
    _Alignas(struct dirent64) char buffer[8192];
    ssize_t size;
    while ((size = getdents64(fd, buffer, sizeof(buffer))) > 0) {
        for (ssize_t at = 0; at < size;) {
            unsigned short length;
            memcpy(&length, buffer + at + offsetof(struct dirent64, d_reclen), sizeof(length));
            visit_entry(buffer + at + offsetof(struct dirent64, d_name), visit, arg);
            at += length;
        }
    }
    int failure = size < 0 ? errno : 0;
    fd_close(fd);
    return failure;
}

uint64_t dir_link_id(struct hash128 handle_key)
{
    return hash64(&handle_key, sizeof(handle_key), 0);
}

static void print_locator(char text[LOCATOR_SIZE], const struct locator *locator)
{
    (void)snprintf(text, LOCATOR_SIZE, "1-%016" PRIx64 "-%016" PRIx64 "-%08" PRIx32 "-%08" PRIx32,
                   locator->owner, locator->tag, locator->slot, locator->stamp);
}

int dir_link_write(uint64_t id, const struct locator *locator)
{
    char name[NAME_SIZE];
    char text[LOCATOR_SIZE];
    print_locator(text, locator);
    pthread_mutex_lock(&lock);
    int result = symlinkat(text, dir.fd, name_of(name, id, DIR_LINK));
    if (result != 0 && errno == EEXIST) {
        (void)unlinkat(dir.fd, name, 0);
        result = symlinkat(text, dir.fd, name);
    }
    int failure = result == 0 ? 0 : errno;
    pthread_mutex_unlock(&lock);
    return failure;
}

static int read_link(const char *name, struct locator *locator)
{
    char text[LOCATOR_SIZE] = "";
    if (readlinkat(dir.fd, name, text, sizeof(text) - 1) < 0)
        return errno == EBADF ? ENOENT : errno;
    /* Fixed columns, checked by printing them again. A later release may append more. */
    *locator = (struct locator){.owner = strtoull(text + 2, NULL, 16),
                                .tag = strtoull(text + 19, NULL, 16),
                                .slot = (uint32_t)strtoul(text + 36, NULL, 16),
                                .stamp = (uint32_t)strtoul(text + 45, NULL, 16)};
    char again[LOCATOR_SIZE];
    print_locator(again, locator);
    return strncmp(text, again, strlen(again)) == 0 && locator->owner && locator->tag ? 0 : EPROTO;
}

int dir_link_read(uint64_t id, struct locator *locator)
{
    char name[NAME_SIZE];
    pthread_mutex_lock(&lock);
    int failure = read_link(name_of(name, id, DIR_LINK), locator);
    pthread_mutex_unlock(&lock);
    return failure;
}

void dir_link_remove(uint64_t id, uint64_t owner, uint64_t tag)
{
    char name[NAME_SIZE];
    struct locator locator = {0};
    pthread_mutex_lock(&lock);
    if (read_link(name_of(name, id, DIR_LINK), &locator) == 0 && locator.owner == owner &&
        (!tag || locator.tag == tag))
        (void)unlinkat(dir.fd, name, 0);
    pthread_mutex_unlock(&lock);
}

void dir_warn_untracked(void)
{
    log_warn_once("%s. Only self-contained GPU handles will work, untracked: their memory comes "
                  "back after IPCCACHE_IDLE_TIMEOUT",
                  error_last()->text);
}

static void dir_after_fork(void)
{
    pthread_mutex_init(&lock, NULL);
    dir.fd = -1;
    dir.mark = 0;
}
FORK_CALLS(dir_after_fork);
