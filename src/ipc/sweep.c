/* A process is dead when its socket refuses. Its socket goes last, so a sweep that is itself killed
 * leaves the rest to be found. */
#include "ipc/sweep.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/fork.h"
#include "base/process.h"
#include "ipc/dir.h"
#include "ipc/poller.h"

#include <errno.h>
#include <stdlib.h>

/* A dying process's connections end before its listening socket does, and on a busy machine long
 * before. So one that still listens is looked at again, each time after four times the wait. */
#define FIRST_WAIT (50 * CLOCK_MS)

enum {
    MOST_SUSPECTS = 64, /* past that, every process is looked at */
    MOST_LOOKS = 4
};

/* Guards `suspects`. No other lock is taken under it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct suspects {
    size_t count;
    uint64_t ids[MOST_SUSPECTS];
    uint8_t looks[MOST_SUSPECTS]; /* that each has had */
    bool everyone;
    uint64_t due;
} suspects;

static atomic_int under_way; /* sweeps that have taken their suspects */

/* The processes that a sweep has found dead. One scan of the directory serves them all. */
struct dead {
    uint64_t id;
    bool has_socket;
    UT_hash_handle hh;
};

static void sweep_link(uint64_t id, enum dir_file file, void *all)
{
    struct locator locator;
    if (file != DIR_LINK || dir_link_read(id, &locator) != 0)
        return;
    struct dead *dead;
    HASH_FIND(hh, (struct dead *)all, &locator.owner, sizeof(locator.owner), dead);
    if (dead)
        (void)dir_link_remove(id, locator.owner, 0);
}

/* A process with a page and no socket may only have had its socket deleted, and be making it again.
 */
static void sweep_remove(struct dead *all)
{
    bool scanned = all && dir_scan(sweep_link, all) == 0;
    struct dead *dead = all;
    HASH_CLEAR(hh, all);
    for (struct dead *next; dead; dead = next) {
        if (scanned && (dead->has_socket || !dir_has(dead->id, DIR_SOCKET)))
            dir_remove(dead->id, DIR_PAGE);
        if (scanned && dead->has_socket)
            dir_remove(dead->id, DIR_SOCKET);
        next = dead->hh.next;
        free(dead);
    }
}

/* Adds the process that left `file` to *all if it is dead. True if it may still listen, or has to
 * be tried again for lack of memory. */
static bool sweep_probe(uint64_t id, enum dir_file file, struct dead **all)
{
    int fd = dir_connect(id);
    int failure = fd < 0 ? errno : 0;
    fd_close(fd);
    if (failure != (file == DIR_SOCKET ? ECONNREFUSED : ENOENT))
        return !dir_absent(failure);
    struct dead *dead = malloc(sizeof(*dead));
    if (!dead)
        return true;
    *dead = (struct dead){.id = id, .has_socket = file == DIR_SOCKET};
    HASH_ADD(hh, *all, id, sizeof(id), dead);
    if (HASH_ADDED(hh, dead))
        return false;
    free(dead);
    return true;
}

static void sweep_examine(uint64_t id, enum dir_file file, void *dead)
{
    if (file == DIR_LINK || id == process_id())
        return;
    if (file == DIR_NEW_SOCKET)
        dir_remove(id, file); /* a live process just tries again */
    else if (file == DIR_SOCKET || !dir_has(id, DIR_SOCKET))
        (void)sweep_probe(id, file, dead);
}

void sweep_all(void)
{
    struct dead *dead = NULL;
    (void)dir_scan(sweep_examine, &dead);
    sweep_remove(dead);
}

void sweep_all_soon(void)
{
    pthread_mutex_lock(&lock);
    suspects.everyone = true;
    suspects.due = 0;
    pthread_mutex_unlock(&lock);
    poller_wake();
}

/* A new suspect puts the look off, so that one scan serves the deaths of a whole job. */
static void sweep_suspect(uint64_t id, uint8_t looks)
{
    pthread_mutex_lock(&lock);
    size_t count = suspects.count;
    if (count == 0 || suspects.ids[count - 1] != id) {
        uint64_t due = clock_after(FIRST_WAIT << 2 * looks);
        if (count < MOST_SUSPECTS) {
            suspects.looks[count] = looks;
            suspects.ids[suspects.count++] = id;
        } else {
            suspects.everyone = true;
        }
        if (!suspects.everyone)
            suspects.due = looks == 0 || count == 0 ? due : clock_earlier(suspects.due, due);
    }
    pthread_mutex_unlock(&lock);
}

void sweep_soon(uint64_t id)
{
    sweep_suspect(id, 0);
    poller_wake();
}

/* With the lock held. */
static uint64_t sweep_next_look(void)
{
    return suspects.count > 0 || suspects.everyone ? suspects.due : CLOCK_NEVER;
}

static void sweep_look_at(const struct suspects *taken)
{
    struct dead *dead = NULL;
    for (size_t i = 0; i < taken->count; i++) {
        uint64_t id = taken->ids[i];
        uint8_t looks = (uint8_t)(taken->looks[i] + 1);
        if (id != process_id() && sweep_probe(id, DIR_SOCKET, &dead) && looks < MOST_LOOKS)
            sweep_suspect(id, looks);
    }
    sweep_remove(dead);
    if (taken->everyone)
        sweep_all();
}

uint64_t sweep_serve(uint64_t now)
{
    pthread_mutex_lock(&lock);
    if (sweep_next_look() != CLOCK_NEVER && sweep_next_look() <= now) {
        struct suspects taken = suspects;
        memset(&suspects, 0, sizeof(suspects));
        under_way++;
        pthread_mutex_unlock(&lock);
        sweep_look_at(&taken);
        under_way--;
        pthread_mutex_lock(&lock);
    }
    uint64_t due = sweep_next_look();
    pthread_mutex_unlock(&lock);
    return due;
}

void sweep_at_exit(void)
{
    (void)sweep_serve(CLOCK_NEVER - 1);
    if (under_way > 0) /* the service thread will be cut short */
        sweep_all();
}

FORK_ZEROES(lock);
FORK_ZEROES(under_way);
FORK_ZEROES(suspects);
