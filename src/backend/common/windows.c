/* The table of windows, and every change to the state of a chunk. */
#include "backend/common/windows.h"

#include "base/assert.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/process.h"
#include "base/wait.h"

#include <stdlib.h>

/* Addresses cost no memory, but a process has only 128 TiB of them, and an owner can claim any
 * number. These bound what is reserved on each side of a window's first run, and in all. */
#define MOST_SLACK_A_SIDE (UINT64_C(256) << 30)
#define MOST_SLACK (UINT64_C(8) << 40)

static struct {
    /* Guards the rest, the windows, and the chunks' states and counts. A leaf. */
    pthread_mutex_t lock;
    pthread_cond_t changed; /* a load or a close is over; set up with the first window */
    struct range *listed;
    uint64_t last_serial, slack;
} windows;
FORK_ZEROES(windows);

static uint64_t least(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

/* ---- Windows and chunks. With the lock ---- */

static struct chunk *window_chunk_in(const struct window *window, uint64_t start, uint64_t end)
{
    struct range *node = range_next(window->chunks, start, end, NULL);
    return node ? CONTAINER_OF(node, struct chunk, node) : NULL;
}

/* The next window after `after` that the run could be in. */
static struct window *window_next(const struct run *run, const struct window_rules *rules,
                                  const struct backend_request *request, struct window *after)
{
    struct range *node = after ? &after->node : NULL;
    while ((node = range_next(windows.listed, run->address, run->address + 1, node)) != NULL) {
        struct window *window = CONTAINER_OF(node, struct window, node);
        if (window->rules == rules && window->owner == request->owner &&
            window->device == request->ctx->device && node->end >= run->address + request->size &&
            (!rules->lost_in_reset || window->token == request->ctx->token))
            return window;
    }
    return NULL;
}

/* With `layout`, other runs may join it. */
static struct window *window_new(const struct run *run, const struct window_rules *rules,
                                 const struct backend_request *request, const struct layout *layout)
{
    struct window *window = malloc(sizeof(*window));
    if (!window)
        return NULL;
    if (windows.last_serial == 0)
        clock_init_condition(&windows.changed);
    bool wide = layout && windows.slack < MOST_SLACK;
    uint64_t before = wide ? least(least(layout->before, MOST_SLACK_A_SIDE), run->address) : 0;
    uint64_t after = wide ? least(layout->after, MOST_SLACK_A_SIDE) : 0;
    *window = (struct window){
        .node = {.start = run->address - before, .end = run->address + request->size + after},
        .rules = rules,
        .owner = request->owner,
        .token = request->ctx->token,
        .serial = ++windows.last_serial,
        .device = request->ctx->device,
        .slack = before + after,
        .listed = layout != NULL};
    windows.slack += window->slack;
    if (window->listed)
        range_insert(&windows.listed, &window->node);
    return window;
}

static void window_unlist(struct window *window)
{
    if (window->listed)
        range_remove(&windows.listed, &window->node);
    window->listed = false;
}

static struct chunk *chunk_new(struct window *window, uint64_t address, size_t size, uint64_t id)
{
    struct chunk *chunk = malloc(sizeof(*chunk));
    if (!chunk)
        return NULL;
    *chunk = (struct chunk){.node = {.start = address, .end = address + size},
                            .id = id,
                            .state = CHUNK_LOADING,
                            .size = size};
    range_insert(&window->chunks, &chunk->node);
    return chunk;
}

/* ---- Finding a run its window ---- */

struct run *run_new(const struct layout *layout)
{
    struct run *run = calloc(1, sizeof(*run));
    if (!run)
        return NULL;
    run->address = layout->address;
    if (layout->count && !(run->chunks = calloc(layout->count, sizeof(struct chunk *)))) {
        free(run);
        return NULL;
    }
    return run;
}

static void run_enter(struct run *run, struct window *window)
{
    run->window = window;
    window->runs++;
}

static void run_take(struct run *run, struct chunk *chunk)
{
    run->chunks[run->count++] = chunk;
    chunk->runs++;
}

/* Whether exactly the layout's chunks are mapped there. Leaves them in `found`. */
static bool window_has_all(const struct window *window, const struct layout *layout, size_t size,
                           struct chunk **found)
{
    uint64_t at = layout->address;
    uint64_t digest = 0;
    for (size_t i = 0; i < layout->count; i++) {
        struct chunk *chunk = found[i] = window_chunk_in(window, at, at + 1);
        if (!chunk || chunk->node.start != at || chunk->state != CHUNK_MAPPED)
            return false;
        digest = layout_digest(digest, i, chunk->id, chunk->size);
        at = chunk->node.end;
    }
    return at == layout->address + size && digest == layout->digest;
}

bool run_join(struct run *run, const struct window_rules *rules,
              const struct backend_request *request, const struct layout *layout)
{
    pthread_mutex_lock(&windows.lock);
    struct window *window = NULL;
    while ((window = window_next(run, rules, request, window)) != NULL &&
           !window_has_all(window, layout, request->size, run->chunks))
        continue;
    if (window)
        run_enter(run, window);
    while (window && run->count < layout->count)
        run_take(run, run->chunks[run->count]);
    pthread_mutex_unlock(&windows.lock);
    return window != NULL;
}

/* How well a window suits a list of chunks. */
struct fit {
    struct window *window; /* NULL if another chunk is in the way */
    size_t shared;         /* bytes that need no import */
    bool busy;             /* another thread has to finish first */
};

static struct fit window_fit(struct window *window, const struct layout *layout,
                             const struct backend_chunk *list)
{
    struct fit fit = {window, 0, !window->base};
    uint64_t at = layout->address;
    for (size_t i = 0; i < layout->count; at += list[i++].size) {
        if (window->rules->one_chunk_size && list[i].size != window->chunk_size)
            return (struct fit){0};
        const struct chunk *chunk = window_chunk_in(window, at, at + list[i].size);
        if (!chunk)
            continue;
        bool same = chunk->node.start == at && chunk->size == list[i].size &&
                    chunk->id == list[i].id && chunk->state <= CHUNK_MAPPED;
        if (!same && (chunk->state != CHUNK_LEAVING || window->rules->unmap_waits))
            return (struct fit){0};
        fit.shared += same ? chunk->size : 0;
        fit.busy |= chunk->state != CHUNK_MAPPED;
    }
    return fit;
}

/* Of equals it takes the oldest, so that the others can empty. */
static struct fit run_best_fit(const struct run *run, const struct window_rules *rules,
                               const struct backend_request *request, const struct layout *layout,
                               const struct backend_chunk *list)
{
    struct fit best = {0};
    for (struct window *window = NULL; (window = window_next(run, rules, request, window));) {
        struct fit fit = window_fit(window, layout, list);
        /* The other thread may be waiting for the owner, which a self-contained open must not. */
        if (!fit.window || (fit.busy && request->handle_size))
            continue;
        if (!best.window || fit.shared > best.shared ||
            (fit.shared == best.shared && window->serial < best.window->serial))
            best = fit;
    }
    return best;
}

static struct window *run_new_window(const struct run *run, const struct window_rules *rules,
                                     const struct backend_request *request,
                                     const struct layout *layout, const struct backend_chunk *list)
{
    bool shared = true;
    for (size_t i = 1; rules->one_chunk_size && i < layout->count; i++)
        shared &= list[i].size == list->size;
    struct window *window = window_new(run, rules, request, shared ? layout : NULL);
    if (window)
        window->chunk_size = list->size;
    return window;
}

static ipccache_status_t run_claim_locked(struct run *run, const struct window_rules *rules,
                                          const struct backend_request *request,
                                          const struct layout *layout,
                                          const struct backend_chunk *list)
{
    /* A run claims all its chunks at once, and only after this, so no two wait for each other. */
    struct fit fit;
    while ((fit = run_best_fit(run, rules, request, layout, list)).busy) {
        if (!request->limit->may_wait ||
            !clock_wait(&windows.changed, &windows.lock, request->limit->deadline))
            return wait_gave_up(request->limit, "another thread's work on the same chunks");
        if (process_exiting)
            return gate_closed_error();
    }
    struct window *window =
        fit.window ? fit.window : run_new_window(run, rules, request, layout, list);
    if (!window)
        return error_no_memory();
    run_enter(run, window);
    uint64_t at = run->address;
    for (size_t i = 0; i < layout->count; at += list[i++].size) {
        struct chunk *chunk = window_chunk_in(window, at, at + 1);
        if (!chunk && !(chunk = chunk_new(window, at, list[i].size, list[i].id)))
            return error_no_memory();
        run_take(run, chunk);
    }
    return IPCCACHE_SUCCESS;
}

ipccache_status_t run_claim(struct run *run, const struct window_rules *rules,
                            const struct backend_request *request, const struct layout *layout,
                            const struct backend_chunk *list)
{
    pthread_mutex_lock(&windows.lock);
    ipccache_status_t status = run_claim_locked(run, rules, request, layout, list);
    pthread_mutex_unlock(&windows.lock);
    return status;
}

ipccache_status_t run_append(struct run *run, const struct window_rules *rules,
                             const struct backend_request *request, size_t size)
{
    if ((run->count & (run->count - 1)) == 0) { /* the array is full at each power of two */
        size_t room = run->count ? 2 * run->count : 1;
        struct chunk **chunks = realloc(run->chunks, room * sizeof(struct chunk *));
        if (!chunks)
            return error_no_memory();
        run->chunks = chunks;
    }
    pthread_mutex_lock(&windows.lock);
    struct window *first = run->window ? NULL : window_new(run, rules, request, NULL);
    if (first)
        run_enter(run, first);
    uint64_t at = run->count ? run->chunks[run->count - 1]->node.end : run->address;
    struct chunk *chunk = run->window ? chunk_new(run->window, at, size, 0) : NULL;
    if (chunk)
        run_take(run, chunk);
    pthread_mutex_unlock(&windows.lock);
    return chunk ? IPCCACHE_SUCCESS : error_no_memory();
}

/* ---- Loading ---- */

void run_narrow_window(struct run *run, size_t size)
{
    struct window *window = run->window;
    pthread_mutex_lock(&windows.lock);
    ASSERT(window->listed && !window->base && window->runs == 1);
    range_remove(&windows.listed, &window->node);
    window->node = (struct range){.start = run->address, .end = run->address + size};
    range_insert(&windows.listed, &window->node);
    windows.slack -= window->slack;
    window->slack = 0;
    pthread_mutex_unlock(&windows.lock);
}

void run_set_window_base(struct run *run, char *base)
{
    pthread_mutex_lock(&windows.lock);
    run->window->base = base;
    pthread_cond_broadcast(&windows.changed);
    pthread_mutex_unlock(&windows.lock);
}

void run_loaded(struct run *run)
{
    pthread_mutex_lock(&windows.lock);
    for (size_t i = 0; i < run->count; i++) {
        if (run->chunks[i]->state == CHUNK_LOADING) {
            run->chunks[i]->state = CHUNK_MAPPED;
            run->chunks[i]->used = true;
        }
    }
    run->window->used = true;
    pthread_cond_broadcast(&windows.changed);
    pthread_mutex_unlock(&windows.lock);
}

/* ---- Leaving ---- */

bool run_begin_leaving(struct run *run, bool in_turn)
{
    struct window *window = run->window;
    if (!window)
        return false;
    pthread_mutex_lock(&windows.lock);
    while (in_turn && window->closing)
        (void)clock_wait(&windows.changed, &windows.lock, CLOCK_NEVER);
    window->closing |= run->has_turn = in_turn;
    for (size_t i = 0; i < run->count; i++) {
        struct chunk *chunk = run->chunks[i];
        if (chunk && chunk->runs > 1) {
            ASSERT(chunk->state == CHUNK_MAPPED);
            chunk->runs--;
            run->chunks[i] = NULL;
        } else if (chunk) {
            chunk->state = CHUNK_LEAVING;
        }
    }
    bool last = window->runs == 1;
    if (last)
        window_unlist(window);
    pthread_mutex_unlock(&windows.lock);
    return last;
}

/* Gives whether any chunk is left. */
static bool run_drop_chunks(struct run *run)
{
    bool stuck = false;
    for (size_t i = 0; i < run->count; i++) {
        struct chunk *chunk = run->chunks[i];
        if (chunk_pins(chunk)) {
            chunk->state = CHUNK_STUCK;
            stuck = true;
        } else if (chunk) {
            if (chunk->spoils_address)
                window_unlist(run->window);
            range_remove(&run->window->chunks, &chunk->node);
            free(chunk);
            run->chunks[i] = NULL;
        }
    }
    return stuck;
}

bool run_end_leaving(struct run *run, struct window **empty)
{
    struct window *window = run->window;
    bool stuck = false;
    *empty = NULL;
    if (window) {
        pthread_mutex_lock(&windows.lock);
        stuck = run_drop_chunks(run);
        window->closing &= !run->has_turn;
        if (!stuck && --window->runs == 0) {
            ASSERT(!window->chunks);
            window_unlist(window);
            windows.slack -= window->slack;
            *empty = window;
        }
        pthread_cond_broadcast(&windows.changed);
        pthread_mutex_unlock(&windows.lock);
    }
    if (stuck)
        return false;
    free(run->chunks);
    free(run);
    return true;
}
