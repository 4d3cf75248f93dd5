/* The model: what every process has done so far, in a file that all of them map.
 *
 * A process may be stopped or killed anywhere, so there is no lock. An event is bracketed instead:
 * one flag is set before it begins and another after it is over. A call must show the event if the
 * second was set before the call, must not if the first is still clear after it, and else may.
 *
 * Each thread maps the file at an address of its own. ThreadSanitizer then sees no order in the
 * model's atomics, which would hide the library's races. */
#ifndef STRESS_MODEL_H
#define STRESS_MODEL_H

#include "harness/parcel.h"
#include "harness/test.h"

#include <stdatomic.h>

enum {
    RANKS = 4, /* processes at a time; each is an owner and a holder */
    THREADS = 3,
    WORKERS = RANKS * THREADS,
    RANK_BUFFERS = 12,
    BUFFERS = RANKS * RANK_BUFFERS,
    OFFERS = 6,
    DEVICES = 2,
    WINDOWS = 3,
    MARKS = 4,
    TRACE = 6,
    WEEK_SECONDS = 7 * 24 * 3600,
    STATUSES = IPCCACHE_ERR_DRIVER + 1
};

/* X(name, weight in a step's calm part, weight in its storm) */
#define OPERATIONS(X)                                                                              \
    X(acquire, 3000, 3000)                                                                         \
    X(try_acquire, 600, 800)                                                                       \
    X(cancel, 20, 200)                                                                             \
    X(open, 1000, 1000)                                                                            \
    X(acquire_foreign, 1000, 1000)                                                                 \
    X(release, 4500, 4500)                                                                         \
    X(hand_over, 300, 500)                                                                         \
    X(release_async, 3, 100)                                                                       \
    X(read, 100, 400)                                                                              \
    X(write, 30, 200)                                                                              \
    X(acquire_damaged, 20, 50)                                                                     \
    X(allocate, 20, 400)                                                                           \
    X(export, 2, 150)                                                                              \
    X(deregister, 1, 60)                                                                           \
    X(use_own, 150, 200)                                                                           \
    X(free, 2, 200)                                                                                \
    X(revoke, 1, 150)                                                                              \
    X(reclaim, 1, 40)                                                                              \
    X(trim, 0, 20)                                                                                 \
    X(trim_owner, 1, 30)                                                                           \
    X(progress, 2, 40)                                                                             \
    X(configure, 0, 20)                                                                            \
    X(fork, 0, 4)

enum operation {
#define X(name, calm, stormy) OP_##name,
    OPERATIONS(X)
#undef X
    OPERATION_COUNT
};

/* A buffer has one at its start, its middle and its end. */
struct window {
    uint64_t marks[MARKS];   /* never change */
    uint64_t cells[WORKERS]; /* each is written by one thread */
};

/* One export: the range from one window to another. It does not change once it is counted. */
struct offer {
    ipccache_desc_t desc;
    unsigned char handle[IPCCACHE_HANDLE_SIZE];
    struct parcel parcel; /* an announced foreign handle of the whole buffer */
    bool has_handle, has_parcel;
    unsigned first, last;
};

/* One allocation. It stays here after its end, so that its descriptors can be tried. */
struct buffer {
    atomic_bool visible;
    atomic_uint pins[RANKS]; /* while there is one, the entry is not used for another allocation */

    /* The rest is made anew with each allocation. */
    uint64_t serial;
    unsigned life; /* of its rank */
    enum memory_kind kind;
    size_t size;
    char *ptr;                          /* in the owner */
    bool rude;                          /* its owner frees memory that is in use */
    bool registered;                    /* its offers come from regions */
    ipccache_region_t *regions[OFFERS]; /* in the owner; NULL once deregistered */
    struct offer offers[OFFERS];
    atomic_uint offered, ending, ended; /* how many of the offers, from the first */
    atomic_bool closed;                 /* the owner wants to free it: use only ended offers */
    atomic_bool freed_in_use, freed;    /* freed_in_use: from the start of a rude free */

    atomic_uint held[RANKS];    /* uses that the library certainly knows of */
    atomic_uint unseen[RANKS];  /* opens that may be untracked, so that no revoke waits for them */
    atomic_uint touched[RANKS]; /* a bit for each view that may have been mapped */
    /* For each view, its uses now (from bit 48) and its address. */
    _Atomic uint64_t views[RANKS][OFFERS * DEVICES];
    _Atomic uint64_t cells[WINDOWS][WORKERS]; /* 0: unknown */
};

struct rank {
    unsigned life; /* counts the processes that it has had; changes only between steps */
    pid_t pid;
    bool rude;
    atomic_uint dying, dead; /* the last `life` whose kill has begun, and has been completed */
    atomic_bool loose; /* an open has raced a revoke, so its handles may be mapped untracked */
};

struct trace {
    struct {
        atomic_uint operation, buffer, status; /* status is STATUSES while the call runs */
    } last[TRACE];
    _Atomic uint64_t calls;
    _Atomic uint64_t results[OPERATION_COUNT][STATUSES];
};

struct model {
    struct rank ranks[RANKS];
    struct buffer buffers[BUFFERS];
    struct trace traces[WORKERS];
};

extern const char *const operation_names[OPERATION_COUNT];

struct model *model_map(void);
void model_unmap(struct model *model);
/* After the rank's process has died. */
void model_vacate(struct model *model, unsigned rank);
/* Of the workers from `first` on. */
uint64_t model_calls(const struct model *model, unsigned first, unsigned count);
uint64_t model_results(const struct model *model, enum operation operation, unsigned status);
void model_print_results(const struct model *model);
void model_print_traces(const struct model *model);

static inline unsigned owner_of(unsigned buffer)
{
    return buffer / RANK_BUFFERS;
}
bool buffer_pin(struct buffer *buffer, unsigned rank);
/* The first living rank whose count is not 0; RANKS if there is none. */
unsigned first_rank_in(const struct model *model, const atomic_uint counts[RANKS]);
bool is_dying(const struct model *model, unsigned buffer);
bool is_plain(const struct buffer *buffer);
bool is_in_host(const struct buffer *buffer);
bool has_native_handle(const struct buffer *buffer);
/* Two promises are weaker there; see the limits in docs/level-zero.md. */
bool may_be_in_ze_pool(const struct buffer *buffer);
/* Whether all its offers and both kinds of handle share one mapping on a device. */
bool has_one_view(const struct buffer *buffer);
bool has_own_block(const struct buffer *buffer);
size_t window_offset(const struct buffer *buffer, unsigned window);
size_t offer_size(const struct buffer *buffer, const struct offer *offer);
uint64_t window_mark(const struct buffer *buffer, unsigned window, unsigned index);

/* A whole number from the environment. */
uint64_t option(const char *name, uint64_t otherwise);
/* Whether STRESS_WITHOUT, a list with commas, has this operation, kind of memory, "rude" or
 * "fences". */
bool is_left_out(const char *name);
uint64_t random_next(uint64_t *state);
unsigned random_below(uint64_t *state, unsigned bound);

#endif
