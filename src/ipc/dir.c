/* Every use of the directory goes through one checked fd of it. */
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
    BOOT_DIGITS = 8,
    ID_DIGITS = 16,
    ENDING_AT = BOOT_DIGITS + 1 + ID_DIGITS,
    LOCATOR_SIZE = 64,
    RENAME_TRIES = 8,
    BACKLOG = 65535,
    SCAN_BUFFER_SIZE = 8192,
    MAX_BOOTS = 8,
    /* Sockets with another BOOT that one search tries. Those of other nodes all refuse. */
    MAX_PROBES = 1024,
};

static const char *const endings[DIR_FILE_KINDS] = {".sock", ".new", ".live", ".link"};

/* Guards `dir`, and is held across each use of its fd. It comes after the holder's, the owner's and
 * presence.c's locks, and before those of the fd registry and the settings. */
static pthread_mutex_t lock;
FORK_ZEROES(lock);
static struct {
    int fd;
    struct stat identity;
    uid_t user;
    _Atomic uint32_t mark, former_mark;
    uint32_t boots[MAX_BOOTS]; /* ours first */
    size_t boot_count;
    char path[PATH_MAX];
    char scratch[PATH_MAX + NAME_SIZE]; /* a caller's stack may be too small for a path */
} dir = {.fd = -1};

static void dir_after_fork(void)
{
    dir.fd = -1;
    dir.mark = dir.former_mark = 0;
    dir.boot_count = 0;
}
FORK_CALLS(dir_after_fork);

/* ---- Names ---- */

static void dir_put_hex(char *text, uint64_t value, int digits)
{
    for (; digits-- > 0; value >>= 4)
        text[digits] = "0123456789abcdef"[value & 15];
}

static const char *dir_name(char name[NAME_SIZE], uint32_t boot, uint64_t id, enum dir_file file)
{
    dir_put_hex(name, boot, BOOT_DIGITS);
    name[BOOT_DIGITS] = '-';
    dir_put_hex(name + BOOT_DIGITS + 1, id, ID_DIGITS);
    memcpy(name + ENDING_AT, endings[file], strlen(endings[file]) + 1);
    return name;
}

/* Turns the directory's path in dir.scratch into that of a file in it. */
static const char *dir_append_name(uint32_t boot, uint64_t id, enum dir_file file)
{
    char *end = dir.scratch + strlen(dir.scratch);
    *end = '/';
    dir_name(end + 1, boot, id, file);
    return dir.scratch;
}

/* Gives 0 or an errno. The host's name stands in only where the id can never be read, and not for a
 * passing shortage, since the process keeps its BOOT for life. */
static int dir_learn_boot(void)
{
    if (dir.boot_count > 0)
        return 0;
    char text[HOST_NAME_MAX + 1] = "";
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    int failure = fd < 0 || read(fd, text, sizeof(text) - 1) < 0 ? errno : 0;
    fd_close(fd);
    if (failure == EMFILE || failure == ENFILE || failure == ENOMEM || failure == EINTR)
        return failure;
    if (!*text)
        (void)gethostname(text, sizeof(text) - 1);
    dir.boots[dir.boot_count++] = (uint32_t)hash64(text, strlen(text), 0);
    return 0;
}

/* ---- The directory itself ---- */

static void dir_make_parents(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        (void)mkdir(path, 0700);
        *slash = '/';
    }
}

static ipccache_status_t dir_open_checked(void)
{
    int failure = dir_learn_boot();
    if (failure)
        return error_system(failure, "cannot read the boot id, which names files in IPCCACHE_DIR");
    int made = mkdir(dir.path, 0700);
    if (made != 0 && errno == ENOENT) {
        dir_make_parents(dir.path);
        made = mkdir(dir.path, 0700);
    }
    if (made != 0 && errno != EEXIST)
        return error_system(errno, "cannot make IPCCACHE_DIR %s", dir.path);
    if (made == 0)
        (void)chmod(dir.path, 0700); /* whatever the umask */
    int fd = FD_NEW(open(dir.path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (fd < 0)
        return error_system(errno, "cannot open IPCCACHE_DIR %s", dir.path);

    ipccache_status_t status = IPCCACHE_SUCCESS;
    if (fstat(fd, &dir.identity) != 0)
        status = error_system(errno, "cannot examine IPCCACHE_DIR %s", dir.path);
    else if (dir.identity.st_uid != dir.user)
        status = error_set(IPCCACHE_ERR_ACCESS,
                           "IPCCACHE_DIR %s belongs to user %u; name a directory of your own",
                           dir.path, (unsigned)dir.identity.st_uid);
    else if (dir.identity.st_mode & (S_IWGRP | S_IWOTH))
        status = error_set(IPCCACHE_ERR_ACCESS,
                           "others can write to IPCCACHE_DIR %s; give it mode 0700", dir.path);
    if (status == IPCCACHE_SUCCESS)
        dir.fd = fd;
    else
        fd_close(fd);
    return status;
}

static uint32_t dir_mark_of(uint32_t boot, const struct stat *identity)
{
    uint64_t parts[] = {boot, identity->st_dev, identity->st_ino};
    return (uint32_t)hash64(parts, sizeof(parts), 0) | 1;
}

/* Whether a failed stat() says that the file has gone, and not that we cannot look. */
static bool dir_is_gone(int failure)
{
    return failure == ENOENT || failure == ENOTDIR;
}

/* The default directory is named after the user. */
static bool dir_belongs_to_former_user(void)
{
    if (dir.user == geteuid())
        return false;
    settings_dir(dir.scratch);
    return strcmp(dir.scratch, dir.path) != 0;
}

static bool dir_is_replaced(void)
{
    struct stat now;
    if (stat(dir.path, &now) != 0)
        return dir_is_gone(errno);
    return now.st_dev != dir.identity.st_dev || now.st_ino != dir.identity.st_ino;
}

ipccache_status_t dir_open(void)
{
    ipccache_status_t status = IPCCACHE_SUCCESS;
    pthread_mutex_lock(&lock);
    bool leaving = dir.fd >= 0 && dir_belongs_to_former_user();
    if (leaving)
        dir.former_mark = dir.mark;
    if (dir.fd < 0 || leaving || dir_is_replaced()) {
        fd_close(dir.fd);
        dir.fd = -1;
        dir.user = geteuid();
        settings_dir(dir.path);
        status = dir_open_checked();
        dir.mark = status == IPCCACHE_SUCCESS ? dir_mark_of(dir.boots[0], &dir.identity) : 0;
    }
    pthread_mutex_unlock(&lock);
    return status;
}

ipccache_status_t dir_write_error(int failure, const char *what)
{
    pthread_mutex_lock(&lock);
    ipccache_status_t status =
        error_system(failure, "cannot write %s in IPCCACHE_DIR %.200s", what, dir.path);
    pthread_mutex_unlock(&lock);
    return status;
}

void dir_warn_untracked(void)
{
    log_warn_once("%s. Only self-contained GPU handles will work, untracked: their memory comes "
                  "back after IPCCACHE_IDLE_TIMEOUT",
                  error_last()->text);
}

uint32_t dir_mark(void)
{
    return dir.mark;
}

uint32_t dir_former_mark(void)
{
    return dir.former_mark;
}

uint32_t dir_peek_mark(void)
{
    struct stat identity;
    pthread_mutex_lock(&lock);
    settings_dir(dir.scratch);
    uint32_t mark = stat(dir.scratch, &identity) == 0 && dir_learn_boot() == 0
                        ? dir_mark_of(dir.boots[0], &identity)
                        : 0;
    pthread_mutex_unlock(&lock);
    return mark;
}

bool dir_has_mark(uint32_t mark)
{
    bool has = false;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < dir.boot_count && dir.fd >= 0; i++)
        has |= mark == dir_mark_of(dir.boots[i], &dir.identity);
    pthread_mutex_unlock(&lock);
    return has;
}

/* ---- Its files ---- */

/* With the lock held. */
static bool dir_has_under(uint32_t boot, uint64_t id, enum dir_file file)
{
    char name[NAME_SIZE];
    struct stat found;
    return fstatat(dir.fd, dir_name(name, boot, id, file), &found, AT_SYMLINK_NOFOLLOW) == 0 ||
           (errno != ENOENT && errno != EBADF);
}

bool dir_has(uint64_t id, enum dir_file file)
{
    bool has = false;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < dir.boot_count && !has; i++)
        has = dir_has_under(dir.boots[i], id, file);
    pthread_mutex_unlock(&lock);
    return has;
}

bool dir_is_intact(enum dir_file file, ino_t inode, size_t size)
{
    pthread_mutex_lock(&lock);
    bool intact = dir.fd >= 0 && (file != DIR_SOCKET || !dir_belongs_to_former_user());
    for (size_t i = 0; i < dir.boot_count && intact; i++) {
        struct stat found;
        memcpy(dir.scratch, dir.path, strlen(dir.path) + 1);
        if (stat(dir_append_name(dir.boots[i], process_id(), file), &found) == 0)
            intact = found.st_ino == inode && (size_t)found.st_size >= size;
        else
            intact = !dir_is_gone(errno);
    }
    pthread_mutex_unlock(&lock);
    return intact;
}

void dir_remove(uint64_t id, enum dir_file file)
{
    char name[NAME_SIZE];
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < dir.boot_count; i++)
        (void)unlinkat(dir.fd, dir_name(name, dir.boots[i], id, file), 0);
    pthread_mutex_unlock(&lock);
}

int dir_open_file(uint64_t id, enum dir_file file, int flags)
{
    char name[NAME_SIZE];
    int fd = -1;
    pthread_mutex_lock(&lock);
    errno = ENOENT;
    for (size_t i = 0; i < dir.boot_count && fd < 0 && errno == ENOENT; i++)
        fd = FD_NEW(openat(dir.fd, dir_name(name, dir.boots[i], id, file),
                           flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600));
    if (fd >= 0 && (flags & O_CREAT))
        (void)fchmod(fd, 0600);
    pthread_mutex_unlock(&lock);
    return fd;
}

/* Gives this process's file its names under the other BOOTs. Gives fd, or closes it and gives -1.
 */
static int dir_link_under_other_boots(int fd, enum dir_file file)
{
    char ours[NAME_SIZE];
    char other[NAME_SIZE];
    pthread_mutex_lock(&lock);
    dir_name(ours, dir.boots[0], process_id(), file);
    for (size_t i = 1; i < dir.boot_count && fd >= 0; i++) {
        (void)unlinkat(dir.fd, dir_name(other, dir.boots[i], process_id(), file), 0);
        if (linkat(dir.fd, ours, dir.fd, other, 0) != 0) {
            fd_close(fd);
            fd = -1;
        }
    }
    pthread_mutex_unlock(&lock);
    return fd;
}

int dir_create_page(void)
{
    dir_remove(process_id(), DIR_PAGE);
    return dir_link_under_other_boots(
        dir_open_file(process_id(), DIR_PAGE, O_RDWR | O_CREAT | O_EXCL), DIR_PAGE);
}

typedef void dir_visitor(uint32_t boot, uint64_t id, enum dir_file file, void *arg);

static void dir_visit_name(const char *entry, dir_visitor *visit, void *arg)
{
    if (strlen(entry) <= ENDING_AT)
        return;
    uint32_t boot = (uint32_t)strtoul(entry, NULL, 16);
    uint64_t id = strtoull(entry + BOOT_DIGITS + 1, NULL, 16);
    char name[NAME_SIZE];
    for (enum dir_file file = 0; file < DIR_FILE_KINDS; file++)
        if (strcmp(entry, dir_name(name, boot, id, file)) == 0)
            visit(boot, id, file, arg);
}

/* Visits the files of every BOOT, with no lock held. Gives 0 or an errno. */
static int dir_walk(dir_visitor *visit, void *arg)
{
    pthread_mutex_lock(&lock);
    int fd = FD_NEW(openat(dir.fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    pthread_mutex_unlock(&lock);
    if (fd < 0)
        return errno;
    /* Not readdir(), whose closedir() would close the fd behind the registry's back. */
    char *buffer = malloc(SCAN_BUFFER_SIZE);
    ssize_t size = -1;
    while (buffer && (size = getdents64(fd, buffer, SCAN_BUFFER_SIZE)) > 0) {
        for (ssize_t at = 0; at < size;) {
            unsigned short length;
            memcpy(&length, buffer + at + offsetof(struct dirent64, d_reclen), sizeof(length));
            dir_visit_name(buffer + at + offsetof(struct dirent64, d_name), visit, arg);
            at += length;
        }
    }
    int failure = size < 0 ? errno : 0;
    free(buffer);
    fd_close(fd);
    return failure;
}

/* With the lock held. Gives boot_count for a BOOT that we do not use. */
static size_t dir_boot_index(uint32_t boot)
{
    size_t index = 0;
    while (index < dir.boot_count && dir.boots[index] != boot)
        index++;
    return index;
}

struct scan {
    void (*visit)(uint64_t id, enum dir_file file, void *arg);
    void *arg;
};

static void dir_visit_if_ours(uint32_t boot, uint64_t id, enum dir_file file, void *arg)
{
    const struct scan *scan = arg;
    pthread_mutex_lock(&lock);
    size_t index = dir_boot_index(boot);
    bool skipped = index == dir.boot_count;
    while (!skipped && index > 0) /* a file with several names is visited by the first */
        skipped = dir_has_under(dir.boots[--index], id, file);
    pthread_mutex_unlock(&lock);
    if (!skipped)
        scan->visit(id, file, scan->arg);
}

int dir_scan(void (*visit)(uint64_t id, enum dir_file file, void *arg), void *arg)
{
    return dir_walk(dir_visit_if_ours, &(struct scan){visit, arg});
}

/* ---- Sockets ---- */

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
    pthread_mutex_lock(&lock);
    errno = ENOENT;
    for (size_t i = 0; i < dir.boot_count && fd < 0 && errno == ENOENT; i++)
        fd = dir_connect_under(dir.boots[i], id);
    pthread_mutex_unlock(&lock);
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
    pthread_mutex_lock(&lock);
    bool known = dir_boot_index(boot) < dir.boot_count || dir.boot_count == MAX_BOOTS ||
                 ++*probes > MAX_PROBES;
    for (size_t i = 0; i < dir.boot_count && !known; i++)
        known = dir_has_under(dir.boots[i], id, DIR_SOCKET);
    int fd = known ? -1 : dir_connect_under(boot, id);
    if (!known && (fd >= 0 || errno == EAGAIN))
        dir.boots[dir.boot_count++] = boot;
    fd_close(fd);
    pthread_mutex_unlock(&lock);
}

/* A socket that refuses is taken for a dead process's, so ours gets its name only once it listens.
 * If the first name is swept in that moment, the rename fails and we start again. */
static int dir_bind(ino_t *inode)
{
    char first[NAME_SIZE];
    char final[NAME_SIZE];
    struct stat made = {0};
    int fd = -1;
    pthread_mutex_lock(&lock);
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
    pthread_mutex_unlock(&lock);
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

/* ---- Handles' links ---- */

uint64_t dir_link_id(struct hash128 handle_key)
{
    return hash64(&handle_key, sizeof(handle_key), 0);
}

static void dir_print_locator(char text[LOCATOR_SIZE], const struct locator *locator)
{
    (void)snprintf(text, LOCATOR_SIZE, "1-%016" PRIx64 "-%016" PRIx64 "-%08" PRIx32 "-%08" PRIx32,
                   locator->owner, locator->tag, locator->slot, locator->stamp);
}

/* A holder that found no link for a moment would open the handle untracked. */
static int dir_replace_link(const char *text, const char *name)
{
    char first[NAME_SIZE];
    dir_name(first, dir.boots[0], process_id(), DIR_NEW_SOCKET);
    int failure = ENOENT;
    for (int try = 0; try < RENAME_TRIES && failure == ENOENT; try++) {
        if (symlinkat(text, dir.fd, first) == 0 && renameat(dir.fd, first, dir.fd, name) == 0)
            return 0;
        failure = errno;
        (void)unlinkat(dir.fd, first, 0);
    }
    return failure;
}

int dir_link_write(uint64_t id, const struct locator *locator)
{
    char name[NAME_SIZE];
    char text[LOCATOR_SIZE];
    dir_print_locator(text, locator);
    int failure = 0;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < dir.boot_count && !failure; i++)
        if (symlinkat(text, dir.fd, dir_name(name, dir.boots[i], id, DIR_LINK)) != 0)
            failure = errno == EEXIST ? dir_replace_link(text, name) : errno;
    pthread_mutex_unlock(&lock);
    return failure;
}

static int dir_read_locator(const char *name, struct locator *locator)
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
    dir_print_locator(again, locator);
    return strncmp(text, again, strlen(again)) == 0 && locator->owner && locator->tag ? 0 : EPROTO;
}

int dir_link_read(uint64_t id, struct locator *locator)
{
    char name[NAME_SIZE];
    int failure = ENOENT;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < dir.boot_count && failure == ENOENT; i++)
        failure = dir_read_locator(dir_name(name, dir.boots[i], id, DIR_LINK), locator);
    pthread_mutex_unlock(&lock);
    return failure;
}

bool dir_link_exists(uint64_t id)
{
    bool exists = true;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < dir.boot_count && exists; i++)
        exists = dir_has_under(dir.boots[i], id, DIR_LINK);
    pthread_mutex_unlock(&lock);
    return exists;
}

bool dir_peek_link(uint64_t id)
{
    struct stat found;
    pthread_mutex_lock(&lock);
    settings_dir(dir.scratch);
    bool seen =
        dir_learn_boot() != 0 || fstatat(AT_FDCWD, dir_append_name(dir.boots[0], id, DIR_LINK),
                                         &found, AT_SYMLINK_NOFOLLOW) == 0;
    pthread_mutex_unlock(&lock);
    return seen;
}

int dir_link_remove(uint64_t id, uint64_t owner, uint64_t tag)
{
    char name[NAME_SIZE];
    int unread = 0;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < dir.boot_count; i++) {
        struct locator locator = {0};
        int failure = dir_read_locator(dir_name(name, dir.boots[i], id, DIR_LINK), &locator);
        if (!failure && locator.owner == owner && (!tag || locator.tag == tag))
            (void)unlinkat(dir.fd, name, 0);
        unread = unread ? unread : failure;
    }
    pthread_mutex_unlock(&lock);
    return unread;
}
