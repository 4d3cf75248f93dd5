/* Opening the directory, and the names and files in it. Every use goes through one checked fd. */
#include "base/fd.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/process.h"
#include "base/settings.h"
#include "ipc/dir_private.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    BOOT_DIGITS = 8,
    ID_DIGITS = 16,
    ENDING_AT = BOOT_DIGITS + 1 + ID_DIGITS,
    SCAN_BUFFER_SIZE = 8192,
};

static const char *const endings[DIR_FILE_KINDS] = {".sock", ".new", ".live", ".link"};

struct dir dir = {.fd = -1};

static void dir_after_fork(void)
{
    dir.lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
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

const char *dir_name(char name[NAME_SIZE], uint32_t boot, uint64_t id, enum dir_file file)
{
    dir_put_hex(name, boot, BOOT_DIGITS);
    name[BOOT_DIGITS] = '-';
    dir_put_hex(name + BOOT_DIGITS + 1, id, ID_DIGITS);
    memcpy(name + ENDING_AT, endings[file], strlen(endings[file]) + 1);
    return name;
}

/* Turns the directory's path in dir.scratch into that of a file in it. */
const char *dir_append_name(uint32_t boot, uint64_t id, enum dir_file file)
{
    char *end = dir.scratch + strlen(dir.scratch);
    *end = '/';
    dir_name(end + 1, boot, id, file);
    return dir.scratch;
}

/* Gives 0 or an errno. The host's name stands in only where the id can never be read, and not for a
 * passing shortage, since the process keeps its BOOT for life. */
int dir_learn_boot(void)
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
    pthread_mutex_lock(&dir.lock);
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
    pthread_mutex_unlock(&dir.lock);
    return status;
}

ipccache_status_t dir_write_error(int failure, const char *what)
{
    pthread_mutex_lock(&dir.lock);
    ipccache_status_t status =
        error_system(failure, "cannot write %s in IPCCACHE_DIR %.200s", what, dir.path);
    pthread_mutex_unlock(&dir.lock);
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
    pthread_mutex_lock(&dir.lock);
    settings_dir(dir.scratch);
    uint32_t mark = stat(dir.scratch, &identity) == 0 && dir_learn_boot() == 0
                        ? dir_mark_of(dir.boots[0], &identity)
                        : 0;
    pthread_mutex_unlock(&dir.lock);
    return mark;
}

bool dir_has_mark(uint32_t mark)
{
    bool has = false;
    pthread_mutex_lock(&dir.lock);
    for (size_t i = 0; i < dir.boot_count && dir.fd >= 0; i++)
        has |= mark == dir_mark_of(dir.boots[i], &dir.identity);
    pthread_mutex_unlock(&dir.lock);
    return has;
}

/* ---- Its files ---- */

/* With the lock held. */
bool dir_has_under(uint32_t boot, uint64_t id, enum dir_file file)
{
    char name[NAME_SIZE];
    struct stat found;
    return fstatat(dir.fd, dir_name(name, boot, id, file), &found, AT_SYMLINK_NOFOLLOW) == 0 ||
           (errno != ENOENT && errno != EBADF);
}

bool dir_has(uint64_t id, enum dir_file file)
{
    bool has = false;
    pthread_mutex_lock(&dir.lock);
    for (size_t i = 0; i < dir.boot_count && !has; i++)
        has = dir_has_under(dir.boots[i], id, file);
    pthread_mutex_unlock(&dir.lock);
    return has;
}

bool dir_is_intact(enum dir_file file, ino_t inode, size_t size)
{
    pthread_mutex_lock(&dir.lock);
    bool intact = dir.fd >= 0 && (file != DIR_SOCKET || !dir_belongs_to_former_user());
    for (size_t i = 0; i < dir.boot_count && intact; i++) {
        struct stat found;
        memcpy(dir.scratch, dir.path, strlen(dir.path) + 1);
        if (stat(dir_append_name(dir.boots[i], process_id(), file), &found) == 0)
            intact = found.st_ino == inode && (size_t)found.st_size >= size;
        else
            intact = !dir_is_gone(errno);
    }
    pthread_mutex_unlock(&dir.lock);
    return intact;
}

void dir_remove(uint64_t id, enum dir_file file)
{
    char name[NAME_SIZE];
    pthread_mutex_lock(&dir.lock);
    for (size_t i = 0; i < dir.boot_count; i++)
        (void)unlinkat(dir.fd, dir_name(name, dir.boots[i], id, file), 0);
    pthread_mutex_unlock(&dir.lock);
}

int dir_open_file(uint64_t id, enum dir_file file, int flags)
{
    char name[NAME_SIZE];
    int fd = -1;
    pthread_mutex_lock(&dir.lock);
    errno = ENOENT;
    for (size_t i = 0; i < dir.boot_count && fd < 0 && errno == ENOENT; i++)
        fd = FD_NEW(openat(dir.fd, dir_name(name, dir.boots[i], id, file),
                           flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600));
    if (fd >= 0 && (flags & O_CREAT))
        (void)fchmod(fd, 0600);
    pthread_mutex_unlock(&dir.lock);
    return fd;
}

/* Gives this process's file its names under the other BOOTs. Gives fd, or closes it and gives -1.
 */
int dir_link_under_other_boots(int fd, enum dir_file file)
{
    char ours[NAME_SIZE];
    char other[NAME_SIZE];
    pthread_mutex_lock(&dir.lock);
    dir_name(ours, dir.boots[0], process_id(), file);
    for (size_t i = 1; i < dir.boot_count && fd >= 0; i++) {
        (void)unlinkat(dir.fd, dir_name(other, dir.boots[i], process_id(), file), 0);
        if (linkat(dir.fd, ours, dir.fd, other, 0) != 0) {
            fd_close(fd);
            fd = -1;
        }
    }
    pthread_mutex_unlock(&dir.lock);
    return fd;
}

int dir_create_page(void)
{
    dir_remove(process_id(), DIR_PAGE);
    return dir_link_under_other_boots(
        dir_open_file(process_id(), DIR_PAGE, O_RDWR | O_CREAT | O_EXCL), DIR_PAGE);
}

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
int dir_walk(dir_visitor *visit, void *arg)
{
    pthread_mutex_lock(&dir.lock);
    int fd = FD_NEW(openat(dir.fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    pthread_mutex_unlock(&dir.lock);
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
size_t dir_boot_index(uint32_t boot)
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
    pthread_mutex_lock(&dir.lock);
    size_t index = dir_boot_index(boot);
    bool skipped = index == dir.boot_count;
    while (!skipped && index > 0) /* a file with several names is visited by the first */
        skipped = dir_has_under(dir.boots[--index], id, file);
    pthread_mutex_unlock(&dir.lock);
    if (!skipped)
        scan->visit(id, file, scan->arg);
}

int dir_scan(void (*visit)(uint64_t id, enum dir_file file, void *arg), void *arg)
{
    return dir_walk(dir_visit_if_ours, &(struct scan){visit, arg});
}
