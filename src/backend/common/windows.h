/* Which VMM chunks this process has mapped, and where. A window is a reservation that mirrors a
 * stretch of one owner's addresses. A run is one mapping's claim on adjacent chunks in a window.
 *
 * A chunk stays for as long as any run has it. So if its owner replaces it meanwhile, a run over
 * the new one has to go into another window. Nothing here calls a driver. */
#ifndef IPCCACHE_BACKEND_COMMON_WINDOWS_H
#define IPCCACHE_BACKEND_COMMON_WINDOWS_H

#include "backend/backend.h"
#include "backend/common/layout.h"
#include "base/range_tree.h"

/* In each state but MAPPED a chunk has exactly one run, whose thread works on it with no lock. */
enum chunk_state {
    CHUNK_LOADING,
    CHUNK_MAPPED,
    CHUNK_LEAVING,
    CHUNK_STUCK, /* the driver has not given it back */
};

struct chunk {
    struct range node; /* in the owner's addresses */
    uint64_t id;       /* the owner's */
    enum chunk_state state;
    size_t runs;
    bool used;      /* the program has been given it */
    uint64_t peers; /* a bit for each device that has access; under the cache's peers_lock */

    char *base;
    size_t size;
    /* The back end's. The chunk pins memory while it is mapped or has a handle. */
    bool mapped, referenced;
    bool spoils_address; /* no chunk may follow it there, so its window takes no more runs */
    uint64_t handle, local_id;
};

/* What a vendor's driver allows. */
struct window_rules {
    bool one_chunk_size; /* a window's chunks must be equal, unless a single run has them all */
    bool lost_in_reset;
    bool unmap_waits; /* for the GPU, so no open may wait for an unmap */
};

struct window {
    struct range node; /* in the owner's addresses */
    const struct window_rules *rules;
    uint64_t owner, token, serial;
    int device;
    size_t chunk_size; /* with one_chunk_size */
    struct range *chunks;
    size_t runs;
    size_t slack; /* its bytes beyond its first run */
    bool listed;  /* other runs may join it */
    bool closing; /* a run is being closed */
    bool used;    /* the program has been given one of its chunks */

    char *base;     /* NULL until its first run has reserved it */
    bool forgotten; /* the back end's */
};

struct run {
    struct window *window;
    uint64_t address; /* in the owner */
    size_t count;
    struct chunk **chunks; /* in address order; NULL where it has let go */
    bool has_turn;         /* it has set the window's `closing` */
};

static inline size_t window_size(const struct window *window)
{
    return window->node.end - window->node.start;
}

static inline char *window_at(const struct window *window, uint64_t address)
{
    return window->base + (address - window->node.start);
}

static inline bool chunk_pins(const struct chunk *chunk)
{
    return chunk && (chunk->mapped || chunk->handle);
}

/* A run with room for the layout's chunks, in no window yet. NULL if there is no memory. */
struct run *run_new(const struct layout *layout);
/* Puts the run into a window that has all its chunks mapped, if there is one. */
bool run_join(struct run *run, const struct window_rules *rules,
              const struct backend_request *request, const struct layout *layout);
/* Puts it into the window that has most of the listed chunks, or into a new one. Those that are
 * missing become LOADING. May wait for another thread that is at work on some of them. */
ipccache_status_t run_claim(struct run *run, const struct window_rules *rules,
                            const struct backend_request *request, const struct layout *layout,
                            const struct backend_chunk *list);
/* For a run with no layout, which gets a window of its own: adds a LOADING chunk at its end. */
ipccache_status_t run_append(struct run *run, const struct window_rules *rules,
                             const struct backend_request *request, size_t size);
/* Shrinks a window that is not yet reserved to its one run, of that size. */
void run_narrow_window(struct run *run, size_t size);
void run_set_window_base(struct run *run, char *base);
/* Its LOADING chunks are now MAPPED, and used. */
void run_loaded(struct run *run);

/* Lets go of the chunks that other runs have too, and makes the rest LEAVING. With `in_turn` it
 * first waits for the window's other closes. True if it is the window's last run, for good. */
bool run_begin_leaving(struct run *run, bool in_turn);
/* Lets go of the chunks that pin nothing, and makes the rest STUCK. If none is left it frees the
 * run and gives true. *empty is then the window if that was its last run, for the caller to free.
 */
bool run_end_leaving(struct run *run, struct window **empty);

#endif
