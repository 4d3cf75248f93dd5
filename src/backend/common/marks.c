/* Marks in streams, made of a vendor's events. */
#include "backend/common/marks.h"

#include "base/error.h"
#include "base/hash.h"
#include "base/process.h"

#include <pthread.h>
#include <stdlib.h>

enum {
    SHELF_MAX = 4096 /* spare events for one place; more are destroyed */
};

struct mark {
    struct backend_place home;
    void *event;
    uint64_t stream_id;
    struct mark *next;
};

/* The spare marks of one place. */
struct shelf {
    struct backend_place home;
    struct mark *marks;
    size_t count;
    struct shelf *next;
};

static struct {
    pthread_mutex_t lock; /* guards the shelves */
    struct shelf *shelves;
} store = {.lock = PTHREAD_MUTEX_INITIALIZER};

static struct shelf *shelf_find(uint64_t token)
{
    struct shelf *shelf;
    LL_FOREACH (store.shelves, shelf)
        if (shelf->home.token == token)
            break;
    return shelf;
}

/* A new place often replaces a lost one, so this is when the lost ones' shelves are cleared. */
static struct shelf *shelf_add(const struct marks_driver *driver, const struct backend_place *home)
{
    for (struct shelf **link = &store.shelves; *link;) {
        struct shelf *old = *link;
        if (!driver->lost(&old->home)) {
            link = &old->next;
            continue;
        }
        struct mark *mark;
        struct mark *next;
        LL_FOREACH_SAFE (old->marks, mark, next)
            free(mark);
        *link = old->next;
        free(old);
    }
    struct shelf *shelf = calloc(1, sizeof(*shelf));
    if (shelf) {
        shelf->home = *home;
        LL_PREPEND(store.shelves, shelf);
    }
    return shelf;
}

static struct mark *take_spare(uint64_t token)
{
    pthread_mutex_lock(&store.lock);
    struct shelf *shelf = shelf_find(token);
    struct mark *mark = shelf ? shelf->marks : NULL;
    if (mark) {
        shelf->marks = mark->next;
        shelf->count--;
    }
    pthread_mutex_unlock(&store.lock);
    return mark;
}

static void discard(const struct marks_driver *driver, struct mark *mark)
{
    driver->destroy(mark->event);
    free(mark);
}

static void put_spare(const struct marks_driver *driver, struct mark *mark)
{
    pthread_mutex_lock(&store.lock);
    struct shelf *shelf = shelf_find(mark->home.token);
    if (!shelf)
        shelf = shelf_add(driver, &mark->home);
    bool kept = shelf && shelf->count < SHELF_MAX;
    if (kept) {
        LL_PREPEND(shelf->marks, mark);
        shelf->count++;
    }
    pthread_mutex_unlock(&store.lock);
    if (!kept)
        discard(driver, mark);
}

ipccache_status_t marks_record(const struct marks_driver *driver, const struct backend_place *home,
                               void *stream, void **out)
{
    ipccache_status_t status;
    struct mark *mark = take_spare(home->token);
    if (!mark) {
        mark = malloc(sizeof(*mark));
        if (!mark)
            return error_no_memory();
        mark->home = *home;
        status = driver->create(home, &mark->event);
        if (status != IPCCACHE_SUCCESS) {
            free(mark);
            return status;
        }
    }
    mark->stream_id = driver->stream_id ? driver->stream_id(stream) : 0;
    status = driver->record(mark->event, stream);
    if (status == IPCCACHE_SUCCESS)
        *out = mark;
    else
        discard(driver, mark);
    return status;
}

bool marks_move(const struct marks_driver *driver, void *stream, void *opaque)
{
    struct mark *mark = opaque;
    return mark->stream_id != 0 && mark->stream_id == driver->stream_id(stream) &&
           !driver->lost(&mark->home) && driver->record(mark->event, stream) == IPCCACHE_SUCCESS;
}

bool marks_reached(const struct marks_driver *driver, void *opaque)
{
    struct mark *mark = opaque;
    if (driver->lost(&mark->home)) {
        free(mark);
        return true;
    }
    if (!driver->reached(mark->event))
        return false;
    put_spare(driver, mark);
    return true;
}

void marks_after_fork(void)
{
    process_abandon(&store, sizeof(store));
}
