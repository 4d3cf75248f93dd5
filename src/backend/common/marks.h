/* Marks in streams, made of a vendor's events. Creating an event costs several times as much as
 * recording one, so they are kept for reuse. A process has one GPU back end, hence one store. */
#ifndef IPCCACHE_BACKEND_COMMON_MARKS_H
#define IPCCACHE_BACKEND_COMMON_MARKS_H

#include "backend/backend.h"

/* `home` is where the stream lives: an event serves only streams with the same token. */
struct marks_driver {
    ipccache_status_t (*create)(const struct backend_place *home, void **event);
    ipccache_status_t (*record)(void *event, void *stream);
    /* Also true if the work has failed, and so will never finish. */
    bool (*reached)(void *event);
    void (*destroy)(void *event);
    /* Whether the place was reset or destroyed, and took its events with it. */
    bool (*lost)(const struct backend_place *home);
    /* For marks_move(), else optional. What no other stream ever has, not even one that gets the
     * same handle; 0 if that cannot be told. */
    uint64_t (*stream_id)(void *stream);
};

/* As stream_mark(), mark_move() and mark_reached() in struct backend. */
ipccache_status_t marks_record(const struct marks_driver *driver, const struct backend_place *home,
                               void *stream, void **out);
bool marks_move(const struct marks_driver *driver, void *stream, void *opaque);
bool marks_reached(const struct marks_driver *driver, void *opaque);
void marks_after_fork(void);

#endif
