/* What dir.c shares with dir_socket.c and dir_link.c. It has the comments on these functions. */
#ifndef IPCCACHE_IPC_DIR_PRIVATE_H
#define IPCCACHE_IPC_DIR_PRIVATE_H

#include "base/compiler.h"
#include "ipc/dir.h"

#include <limits.h>
#include <pthread.h>
#include <sys/stat.h>

enum {
    NAME_SIZE = 32,
    MAX_BOOTS = 8,
    RENAME_TRIES = 8,
};

struct dir {
    /* Guards the rest, and is held across each use of `fd`. It comes after the holder's, the
     * owner's and presence.c's locks, and before those of the fd registry and the settings. */
    pthread_mutex_t lock;
    int fd;
    struct stat identity;
    uid_t user;
    _Atomic uint32_t mark, former_mark;
    uint32_t boots[MAX_BOOTS]; /* ours first */
    size_t boot_count;
    char path[PATH_MAX];
    char scratch[PATH_MAX + NAME_SIZE]; /* a caller's stack may be too small for a path */
};
extern HIDDEN struct dir dir;

const char *dir_name(char name[NAME_SIZE], uint32_t boot, uint64_t id, enum dir_file file);
const char *dir_append_name(uint32_t boot, uint64_t id, enum dir_file file);
int dir_learn_boot(void);
size_t dir_boot_index(uint32_t boot);
bool dir_has_under(uint32_t boot, uint64_t id, enum dir_file file);
int dir_link_under_other_boots(int fd, enum dir_file file);
typedef void dir_visitor(uint32_t boot, uint64_t id, enum dir_file file, void *arg);
int dir_walk(dir_visitor *visit, void *arg);

#endif
