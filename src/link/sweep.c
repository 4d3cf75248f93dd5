/* A process is dead when its socket refuses. Its socket goes last, so a sweep that is itself killed
 * leaves the rest to be found. */
#include "link/sweep.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/process.h"
#include "link/dir.h"
#include "link/poller.h"

#include <errno.h>

/* A dying process's links may end before its listening socket does. */
#define DYING_TIME (50 * CLOCK_MS)

enum {
    BATCH = 64
};

struct batch {
    size_t count;
    uint64_t ids[BATCH];
};

/* Guards `suspects`. No other lock is taken under it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    struct batch batch;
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

static void examine(uint64_t id, enum dir_file file, void *arg)
{
    struct batch *dead = arg;
    if (file == DIR_LINK || id == process_id())
        return;
    if (file == DIR_NEW_SOCKET) {
        dir_remove(id, file); /* a live process just tries again */
        return;
    }
    if (file == DIR_PAGE && dir_has(id, DIR_SOCKET))
        return;
    int fd = dir_connect(id);
    if (fd < 0 && errno == (file == DIR_SOCKET ? ECONNREFUSED : ENOENT))
        dead->ids[dead->count++] = id;
    fd_close(fd);
    if (dead->count == BATCH)
        bury(dead);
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
    poller_ring();
}

void sweep_soon(uint64_t id)
{
    pthread_mutex_lock(&lock);
    bool known = suspects.batch.count > 0 && suspects.batch.ids[suspects.batch.count - 1] == id;
    if (known) {
        pthread_mutex_unlock(&lock);
        return;
    }
    if (suspects.batch.count < BATCH)
        suspects.batch.ids[suspects.batch.count++] = id;
    else
        suspects.everyone = true;
    if (!suspects.everyone)
        suspects.due = clock_after(DYING_TIME);
    pthread_mutex_unlock(&lock);
    poller_ring();
}

uint64_t sweep_serve(uint64_t now)
{
    pthread_mutex_lock(&lock);
    uint64_t due = suspects.batch.count > 0 || suspects.everyone ? suspects.due : CLOCK_NEVER;
    if (due == CLOCK_NEVER || due > now) {
        pthread_mutex_unlock(&lock);
        return due;
    }
    struct batch batch = suspects.batch;
    bool everyone = suspects.everyone;
    memset(&suspects, 0, sizeof(suspects));
    under_way++;
    pthread_mutex_unlock(&lock);

    struct batch dead = {0};
    for (size_t i = 0; i < batch.count; i++)
        examine(batch.ids[i], DIR_SOCKET, &dead);
    bury(&dead);
    if (everyone)
        sweep_all();
    under_way--;
    return CLOCK_NEVER;
}

void sweep_at_exit(void)
{
    (void)sweep_serve(CLOCK_NEVER - 1);
    if (under_way > 0) /* the service thread will be cut short */
        sweep_all();
}

void sweep_after_fork(void)
{
    pthread_mutex_init(&lock, NULL);
    under_way = 0;
    memset(&suspects, 0, sizeof(suspects));
}
