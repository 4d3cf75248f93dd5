/* Buffers that a child owns and shares with this process, and the time it takes to reach them. */
#ifndef IPCCACHE_MEASURE_BATCH_H
#define IPCCACHE_MEASURE_BATCH_H

#include "tools/child.h"
#include "tools/measure/subject.h"

#define BATCH_SMALL ((size_t)4 << 10)
#define BATCH_BLOCK ((size_t)2 << 20) /* a block of the driver's to itself */

struct batch {
    struct child *owner; /* NULL if that is this process */
    const struct subject *subject;
    size_t count, size;
    void **buffers; /* the owner's addresses */
    rkey_t *rkeys;
};

/* None is mapped yet. */
struct batch batch_new(struct child *owner, const struct subject *subject, size_t count,
                       size_t size);
/* Takes each once, and checks that the first and the last hold what the owner wrote. */
void batch_touch(const struct batch *batch);
void batch_free(struct batch *batch);
/* Its three steps: the holder unmaps, the owner frees, and the holder forgets the batch. */
void batch_unmap(const struct batch *batch);
void batch_free_buffers(const struct batch *batch);
void batch_forget(struct batch *batch);

/* How threads use the first `handles` buffers. */
enum batch_use {
    BATCH_TOGETHER, /* each goes round them all */
    BATCH_APART     /* each goes round that many of its own */
};

/* All in nanoseconds. Taking and giving back: */
double batch_time_cycle(const struct batch *batch, unsigned threads, size_t handles,
                        enum batch_use use);
/* Sharing again, for a batch that this process owns: */
double batch_time_share(const struct batch *batch, unsigned threads, size_t handles,
                        enum batch_use use);
/* The median first take of `handles` buffers by each thread. The batch must be untouched. */
double batch_time_first(const struct batch *batch, unsigned threads, size_t handles);

#endif
