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

/* A dying process's links end before its listening socket does, and on a busy machine long before.
 * So one that still listens is looked at again, each time after four times the wait. */
#define FIRST_WAIT (50 * CLOCK_MS)

enum {
    BATCH = 64,
    MOST_LOOKS = 4
};

struct batch {
    size_t count;
    uint64_t ids[BATCH];
};

/* Guards `suspects`. No other lock is taken under it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct suspects {
    struct batch batch;
    uint8_t looks[BATCH]; /* that each has had */
    bool everyone;
    uint64_t due;
} suspects;

static atomic_int under_way; /* sweeps that have taken their suspects */

static void remove_link(uint64_t id, enum dir_file file, void *arg)
{
    const struct batch *dead = arg;
    struct locator locator;
    if (file != DIR_LINK || dir_link_read(id, &locator) != 0)
        return;
    for (size_t i = 0; i < dead->count; i++)
        if (locator.owner == dead->ids[i])
            dir_link_remove(id, locator.owner, 0);
}

static void bury(struct batch *dead)
{
    if (dead->count > 0 && dir_scan(remove_link, dead) == 0) {
        for (size_t i = 0; i < dead->count; i++) {
            dir_remove(dead->ids[i], DIR_PAGE);
            dir_remove(dead->ids[i], DIR_SOCKET);
        }
    }
    dead->count = 0;
}

/* Adds the process that left `file` to `dead` if it is dead. True if it may still listen. */
static bool outlives(uint64_t id, enum dir_file file, struct batch *dead)
{
    int fd = dir_connect(id);
    int failure = fd < 0 ? errno : 0;
    fd_close(fd);
    if (failure == (file == DIR_SOCKET ? ECONNREFUSED : ENOENT))
        dead->ids[dead->count++] = id;
    if (dead->count == BATCH)
        bury(dead);
    return !dir_absent(failure);
}

static void examine(uint64_t id, enum dir_file file, void *dead)
{
    if (file == DIR_LINK || id == process_id())
        return;
    if (file == DIR_NEW_SOCKET)
        dir_remove(id, file); /* a live process just tries again */
    else if (file == DIR_SOCKET || !dir_has(id, DIR_SOCKET))
        (void)outlives(id, file, dead);
}

void sweep_all(void)
{
    struct batch dead = {0};
    (void)dir_scan(examine, &dead);
    bury(&dead);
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
static void suspect(uint64_t id, uint8_t looks)
{
    pthread_mutex_lock(&lock);
    size_t count = suspects.batch.count;
    if (count == 0 || suspects.batch.ids[count - 1] != id) {
        uint64_t due = clock_after(FIRST_WAIT << 2 * looks);
        if (count < BATCH) {
            suspects.looks[count] = looks;
            suspects.batch.ids[suspects.batch.count++] = id;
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
    suspect(id, 0);
    poller_wake();
}

/* With the lock held. */
static uint64_t next_look(void)
{
    return suspects.batch.count > 0 || suspects.everyone ? suspects.due : CLOCK_NEVER;
}

static void look_at(const struct suspects *taken)
{
    struct batch dead = {0};
    for (size_t i = 0; i < taken->batch.count; i++) {
        uint64_t id = taken->batch.ids[i];
        uint8_t looks = (uint8_t)(taken->looks[i] + 1);
        if (id != process_id() && outlives(id, DIR_SOCKET, &dead) && looks < MOST_LOOKS)
            suspect(id, looks);
    }
    bury(&dead);
    if (taken->everyone)
        sweep_all();
}

uint64_t sweep_serve(uint64_t now)
{
    pthread_mutex_lock(&lock);
    if (next_look() != CLOCK_NEVER && next_look() <= now) {
        struct suspects taken = suspects;
        memset(&suspects, 0, sizeof(suspects));
        under_way++;
        pthread_mutex_unlock(&lock);
        look_at(&taken);
        under_way--;
        pthread_mutex_lock(&lock);
    }
    uint64_t due = next_look();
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
