/* Opening and closing a run of VMM chunks: the driver's calls, for the chunks that need them. */
#include "backend/common/chunks.h"

#include "base/error.h"

#include <stdlib.h>

/* One open's arguments. */
struct load {
    const struct chunks_driver *driver;
    const struct backend_request *request;
    struct backend_source *source;
    enum backend_refusal *refusal;
    struct run *run;
};

static struct run *run_of(const struct backend_mapping *mapping)
{
    return (struct run *)(uintptr_t)mapping->state[0];
}

bool chunks_next(const struct backend_mapping *mapping, size_t *next, struct backend_chunk *chunk)
{
    const struct run *run = run_of(mapping);
    while (*next < run->count) {
        const struct chunk *found = run->chunks[(*next)++];
        if (found) {
            *chunk = (struct backend_chunk){.size = found->size, .id = found->id};
            return true;
        }
    }
    return false;
}

/* Adjacent chunks of a run, which the driver can take in one call. */
struct span {
    size_t first, count;
    char *base;
    size_t size;
};

/* Gives 0 for a chunk to leave out. Those of a span have the same value. */
typedef int span_key(const struct chunk *chunk, uint64_t arg);

/* Moves on to the next span; start with zeros. False if there is none. */
static bool span_next(struct span *span, const struct run *run, span_key *key, uint64_t arg)
{
    size_t i = span->first + span->count;
    while (i < run->count && !key(run->chunks[i], arg))
        i++;
    if (i == run->count)
        return false;
    *span = (struct span){.first = i, .base = run->chunks[i]->base};
    for (int wanted = key(run->chunks[i], arg);
         i < run->count && key(run->chunks[i], arg) == wanted; i++) {
        span->count++;
        span->size += run->chunks[i]->size;
    }
    return true;
}

/* ---- Closing ---- */

static int key_pinning(const struct chunk *chunk, uint64_t unused)
{
    (void)unused;
    return chunk_pins(chunk) ? 1 + chunk->mapped : 0;
}

/* Frees the run if that gives BACKEND_CLOSED. */
static enum backend_closure chunks_give_back(const struct chunks_driver *driver, struct run *run,
                                             enum chunks_unmapping how)
{
    /* Closes take turns, so that one of them knows that it is the window's last. */
    bool last = run_begin_leaving(run, how == UNMAP_CLOSE);
    gate_halt_if_outlived();
    enum backend_closure closure = BACKEND_CLOSED;
    for (struct span span = {0};
         closure == BACKEND_CLOSED && span_next(&span, run, key_pinning, 0);) {
        struct span next = span;
        bool final = how == UNMAP_CLOSE && last && !span_next(&next, run, key_pinning, 0);
        closure = driver->unmap(run->window, run->chunks + span.first, span.count,
                                final ? UNMAP_FINAL : how);
    }
    struct window *empty;
    if (!run_end_leaving(run, &empty))
        return closure;
    if (empty && empty->base)
        driver->unreserve(empty);
    free(empty);
    return BACKEND_CLOSED;
}

/* Narrows the mapping to the chunks from the first to the last that its run still pins. */
static void chunks_note_pinned(struct backend_mapping *mapping)
{
    mapping->base = NULL;
    for (struct span span = {0}; span_next(&span, run_of(mapping), key_pinning, 0);) {
        mapping->base = mapping->base ? mapping->base : span.base;
        mapping->size = (size_t)(span.base - mapping->base) + span.size;
    }
}

enum backend_closure chunks_close(const struct chunks_driver *driver,
                                  struct backend_mapping *mapping)
{
    enum backend_closure closure = chunks_give_back(driver, run_of(mapping), UNMAP_CLOSE);
    if (closure != BACKEND_CLOSED)
        chunks_note_pinned(mapping);
    return closure == BACKEND_CLOSED && mapping->left_over ? BACKEND_LOST : closure;
}

/* ---- Opening ---- */

static ipccache_status_t load_reserve(const struct load *load)
{
    struct window *window = load->run->window;
    char *base = NULL;
    ipccache_status_t status = IPCCACHE_ERR_NO_RESOURCES;
    if (window->slack) {
        error_mute(true);
        status = load->driver->reserve(load->request, window_size(window), &base,
                                       &(enum backend_refusal){BACKEND_REFUSED_FINAL});
        error_mute(false);
        if (status != IPCCACHE_SUCCESS)
            run_narrow_window(load->run, load->request->size);
    }
    if (status != IPCCACHE_SUCCESS)
        status = load->driver->reserve(load->request, window_size(window), &base, load->refusal);
    if (status == IPCCACHE_SUCCESS)
        run_set_window_base(load->run, base);
    return status;
}

/* The first part comes before the reservation, so that a refusal leaves the driver nothing to undo.
 */
static ipccache_status_t load_chunk(const struct load *load, struct chunk *chunk,
                                    const struct backend_part *part)
{
    ipccache_status_t status = load->run->window->base ? IPCCACHE_SUCCESS : load_reserve(load);
    if (status != IPCCACHE_SUCCESS)
        return status;
    chunk->base = window_at(load->run->window, chunk->node.start);
    return load->driver->map(load->request, chunk, part, load->refusal);
}

static ipccache_status_t load_wrong_size(const struct load *load)
{
    return error_set(IPCCACHE_ERR_INVALID,
                     "the owner's chunks do not add up to the descriptor's %zu bytes",
                     load->request->size);
}

/* Without a layout the chunks cannot be recognised, so all of them are imported. */
static ipccache_status_t load_all(const struct load *load)
{
    struct run *run = load->run;
    struct backend_part part;
    for (size_t left = load->request->size; left > 0; left -= part.size) {
        ipccache_status_t status = load->source->next(load->source, &part);
        if (status != IPCCACHE_SUCCESS)
            return status;
        if (part.size == 0 || part.size > left)
            return load_wrong_size(load);
        status = run_append(run, &load->driver->rules, load->request, part.size);
        if (status == IPCCACHE_SUCCESS)
            status = load_chunk(load, run->chunks[run->count - 1], &part);
        if (status != IPCCACHE_SUCCESS)
            return status;
    }
    return run->count ? IPCCACHE_SUCCESS : load_wrong_size(load);
}

static ipccache_status_t load_claimed(const struct load *load, struct backend_chunk *list)
{
    const struct run *run = load->run;
    for (size_t i = 0; i < run->count; i++)
        list[i].wanted = run->chunks[i]->state == CHUNK_LOADING;
    ipccache_status_t status = IPCCACHE_SUCCESS;
    for (size_t i = 0; i < run->count && status == IPCCACHE_SUCCESS; i++) {
        struct backend_part part;
        if (list[i].wanted &&
            (status = load->source->next(load->source, &part)) == IPCCACHE_SUCCESS)
            status = part.size == list[i].size ? load_chunk(load, run->chunks[i], &part)
                                               : load_wrong_size(load);
    }
    return status;
}

static ipccache_status_t load_missing(const struct load *load, const struct layout *layout)
{
    const struct window_rules *rules = &load->driver->rules;
    if (run_join(load->run, rules, load->request, layout))
        return IPCCACHE_SUCCESS;
    struct backend_chunk *list = calloc(layout->count, sizeof(*list));
    if (!list)
        return error_no_memory();
    ipccache_status_t status = layout_list(load->request, layout, list);
    if (status == IPCCACHE_SUCCESS)
        status = run_claim(load->run, rules, load->request, layout, list);
    if (status == IPCCACHE_SUCCESS)
        status = load_claimed(load, list);
    free(list);
    return status;
}

static int key_loading(const struct chunk *chunk, uint64_t unused)
{
    (void)unused;
    return chunk->state == CHUNK_LOADING;
}

/* What the driver will not give back stays in the mapping, for a later close. */
static void load_undo(const struct load *load, struct backend_mapping *mapping)
{
    struct error cause = *error_last();
    mapping->left_over = chunks_give_back(load->driver, load->run, UNMAP_UNDO) != BACKEND_CLOSED;
    error_restore(&cause);
    if (mapping->left_over)
        chunks_note_pinned(mapping);
}

ipccache_status_t chunks_open(const struct chunks_driver *driver,
                              const struct backend_request *request, struct backend_source *source,
                              struct backend_mapping *mapping, enum backend_refusal *refusal)
{
    if (!source)
        return error_set(IPCCACHE_ERR_UNREACHABLE,
                         "VMM chunks come from their owner, which is out of reach; both processes "
                         "need the same IPCCACHE_DIR, and IPCCACHE_TRACK=y");
    struct layout layout;
    ipccache_status_t status = layout_read(request, &layout);
    if (status != IPCCACHE_SUCCESS)
        return status;
    struct run *run = run_new(&layout);
    if (!run)
        return error_no_memory();
    mapping->state[0] = (uintptr_t)run;
    const struct load load = {driver, request, source, refusal, run};
    status = layout.count ? load_missing(&load, &layout) : load_all(&load);
    for (struct span span = {0};
         status == IPCCACHE_SUCCESS && span_next(&span, run, key_loading, 0);)
        status = driver->finish(request, span.base, span.size, refusal);
    if (status != IPCCACHE_SUCCESS) {
        load_undo(&load, mapping);
        return status;
    }
    run_loaded(run);
    mapping->base = window_at(run->window, run->address);
    mapping->size = request->size;
    return IPCCACHE_SUCCESS;
}

/* ---- Peers ---- */

static int key_with_peer(const struct chunk *chunk, uint64_t bit)
{
    return (chunk->peers & bit) != 0;
}

static int key_without_peer(const struct chunk *chunk, uint64_t bit)
{
    return (chunk->peers & bit) == 0;
}

ipccache_status_t chunks_set_peer(const struct chunks_driver *driver,
                                  const struct backend_mapping *mapping, int peer, bool enable)
{
    const struct run *run = run_of(mapping);
    uint64_t bit = UINT64_C(1) << peer;
    span_key *key = enable ? key_without_peer : key_with_peer;
    for (struct span span = {0}; span_next(&span, run, key, bit);) {
        ipccache_status_t status = driver->set_peer(span.base, span.size, peer, enable);
        if (status != IPCCACHE_SUCCESS)
            return status;
        for (size_t i = 0; i < span.count; i++)
            run->chunks[span.first + i]->peers ^= bit;
    }
    return IPCCACHE_SUCCESS;
}
