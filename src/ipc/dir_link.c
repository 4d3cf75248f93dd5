/* The symbolic links by which a holder finds the owner of a native handle. */
#include "base/process.h"
#include "base/settings.h"
#include "ipc/dir_private.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    LOCATOR_SIZE = 64
};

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
    pthread_mutex_lock(&dir.lock);
    for (size_t i = 0; i < dir.boot_count && !failure; i++)
        if (symlinkat(text, dir.fd, dir_name(name, dir.boots[i], id, DIR_LINK)) != 0)
            failure = errno == EEXIST ? dir_replace_link(text, name) : errno;
    pthread_mutex_unlock(&dir.lock);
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
    pthread_mutex_lock(&dir.lock);
    for (size_t i = 0; i < dir.boot_count && failure == ENOENT; i++)
        failure = dir_read_locator(dir_name(name, dir.boots[i], id, DIR_LINK), locator);
    pthread_mutex_unlock(&dir.lock);
    return failure;
}

bool dir_link_exists(uint64_t id)
{
    bool exists = true;
    pthread_mutex_lock(&dir.lock);
    for (size_t i = 0; i < dir.boot_count && exists; i++)
        exists = dir_has_under(dir.boots[i], id, DIR_LINK);
    pthread_mutex_unlock(&dir.lock);
    return exists;
}

bool dir_peek_link(uint64_t id)
{
    struct stat found;
    pthread_mutex_lock(&dir.lock);
    settings_dir(dir.scratch);
    bool seen =
        dir_learn_boot() != 0 || fstatat(AT_FDCWD, dir_append_name(dir.boots[0], id, DIR_LINK),
                                         &found, AT_SYMLINK_NOFOLLOW) == 0;
    pthread_mutex_unlock(&dir.lock);
    return seen;
}

int dir_link_remove(uint64_t id, uint64_t owner, uint64_t tag)
{
    char name[NAME_SIZE];
    int unread = 0;
    pthread_mutex_lock(&dir.lock);
    for (size_t i = 0; i < dir.boot_count; i++) {
        struct locator locator = {0};
        int failure = dir_read_locator(dir_name(name, dir.boots[i], id, DIR_LINK), &locator);
        if (!failure && locator.owner == owner && (!tag || locator.tag == tag))
            (void)unlinkat(dir.fd, name, 0);
        unread = unread ? unread : failure;
    }
    pthread_mutex_unlock(&dir.lock);
    return unread;
}
