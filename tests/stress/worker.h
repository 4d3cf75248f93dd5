/* One thread of a rank, and the operations that it draws from. */
#ifndef STRESS_WORKER_H
#define STRESS_WORKER_H

#include "model.h"

enum {
    HOLDS = 2,   /* of one thread */
    HANDOFFS = 2 /* of one process, left for any of its threads to release */
};

/* A use of another rank's offer, from its pin to its release. */
struct use {
    unsigned buffer, offer;
    int device;               /* as given to the library */
    bool native, foreign;     /* a foreign handle counts as native too: it is of the whole buffer */
    bool was_ended, was_dead; /* before the call */
    bool held, unseen, viewed; /* which of the buffer's counts it is in */
    bool lasts;                /* not even a rude free can change its bytes */
    ipccache_ref_t ref;        /* for an open, the whole allocation */
};

struct worker {
    struct model *model;
    unsigned rank, id;
    uint64_t random;
    unsigned favourite; /* the buffer that it goes back to */
    unsigned hold_count;
    struct use holds[HOLDS];
    struct use attempt; /* a try_acquire that gave AGAIN */

    void *stream;
    uint64_t *landing;           /* device memory for what the stream reads */
    struct use flight;           /* of the last read on the stream */
    unsigned lingering[BUFFERS]; /* pins of releases that the library may not have made yet */
    bool attempting, flying, may_fork;
};

/* Each makes its call if the state allows one, and checks the outcome against the model. */
#define X(name, calm, stormy) void op_##name(struct worker *worker);
OPERATIONS(X)
#undef X

/* Makes a call that counts as an operation, and gives its status. */
#define CALL(worker, name, buffer, call)                                                           \
    (call_begin(worker, OP_##name, buffer), call_end(worker, call))
void call_begin(struct worker *worker, enum operation operation, unsigned buffer);
ipccache_status_t call_end(struct worker *worker, ipccache_status_t status);

#define draw(worker, bound) random_below(&(worker)->random, bound)
#define one_in(worker, count) (draw(worker, count) == 0)

/* Fails the test, with all that the model knows of the buffer. */
#define broken(worker, buffer, ...) broken_at(HERE, worker, buffer, path_of(__VA_ARGS__).text)
_Noreturn void broken_at(const char *where, const struct worker *worker, unsigned index,
                         const char *what);
/* Copies out of a buffer's memory, or of a mapping of it. */
void peek(const struct buffer *buffer, void *dst, const void *src, size_t size);
void expect_marks(const struct worker *worker, unsigned index, unsigned window,
                  const uint64_t marks[MARKS]);
void expect_cell(const struct worker *worker, unsigned index, unsigned window, unsigned writer,
                 uint64_t found);
void worker_run(struct worker *worker, unsigned calls, bool stormy);
void settings_restore(void);

/* holder.c. All but the first two are for the main thread, between steps. */
ipccache_status_t holder_give_back(struct use *use);
void holder_end_burst(struct worker *worker);
void holder_unpin_lingering(struct worker *worker);
/* Checks the bytes of what the process holds, and gives how many uses that is. */
unsigned holder_check_all(struct worker workers[THREADS]);
void holder_release_all(struct worker workers[THREADS]);

/* owner.c */
void owner_init(void);
/* Whether the buffer is this process's, and not yet freed. The rest are for such, between steps. */
bool owner_has(const struct worker *worker, unsigned index);
void owner_check_contents(struct worker *worker, unsigned index);
ipccache_status_t owner_revoke(struct worker *worker, unsigned index, int timeout_ms);
void owner_free(struct worker *worker, unsigned index);

#endif
