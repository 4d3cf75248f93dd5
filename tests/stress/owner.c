/* The owner's operations. Threads race on different buffers; one buffer has one at a time. */
#include "worker.h"

#include "maps.h"

#include <string.h>

static pthread_mutex_t claims[RANK_BUFFERS];

void owner_init(void)
{
    for (unsigned i = 0; i < RANK_BUFFERS; i++)
        expect_zero(pthread_mutex_init(&claims[i], NULL));
}

bool owner_has(const struct worker *worker, unsigned index)
{
    const struct buffer *buffer = &worker->model->buffers[index];
    return buffer->visible && buffer->life == worker->model->ranks[worker->rank].life &&
           !buffer->freed;
}

static bool claim(unsigned index)
{
    return pthread_mutex_trylock(&claims[index % RANK_BUFFERS]) == 0;
}

static void unclaim(unsigned index)
{
    pthread_mutex_unlock(&claims[index % RANK_BUFFERS]);
}

/* Runs `fn` on a random entry of this rank, if it is allocated or vacant as wanted. */
static void with_entry(struct worker *worker, bool allocated,
                       void (*fn)(struct worker *worker, unsigned index))
{
    unsigned index = worker->rank * RANK_BUFFERS + draw(worker, RANK_BUFFERS);
    if (!claim(index))
        return;
    if (owner_has(worker, index) == allocated)
        fn(worker, index);
    unclaim(index);
}

static bool is_vmm(const struct buffer *buffer)
{
    return buffer->kind >= MEMORY_VMM;
}

/* Whether the library may fail to notice the free of this buffer. */
static bool needs_revoke(const struct buffer *buffer)
{
    return is_plain(buffer) || buffer->kind == MEMORY_POOL || may_be_in_ze_pool(buffer);
}

static ipccache_status_t export_offer(const struct buffer *buffer, unsigned number,
                                      ipccache_desc_t *desc)
{
    const struct offer *offer = &buffer->offers[number];
    char *start = buffer->ptr + window_offset(buffer, offer->first);
    return buffer->regions[number] ? ipc_handle_export_region(desc, buffer->regions[number], start,
                                                              offer_size(buffer, offer))
                                   : ipc_handle_export(desc, start, offer_size(buffer, offer));
}

/* A chunk or a pool goes with no fd, so that no holder can open it untracked. The real driver may
 * crash if a pool is exported round the library's lock. */
static void announce(struct worker *worker, unsigned index, struct offer *offer)
{
    const struct buffer *buffer = &worker->model->buffers[index];
    bool pool =
        buffer->kind == MEMORY_POOL && !buffer->registered && kit_has(CAP_DOUBLE | CAP_POOL_KIND);
    offer->has_parcel = has_native_handle(buffer) || pool ||
                        (buffer->kind == MEMORY_VMM && buffer->size == VMM_CHUNK);
    if (!offer->has_parcel)
        return;
    offer->parcel = parcel_make(buffer->ptr, buffer->size, buffer->kind, buffer->serial | 1);
    parcel_close(&offer->parcel);
    expect_ok(CALL(worker, export, index, parcel_announce(&offer->parcel, buffer->ptr)));
}

static void export_anew(struct worker *worker, unsigned index)
{
    struct buffer *buffer = &worker->model->buffers[index];
    if (buffer->offered == OFFERS)
        return;
    struct offer *offer = &buffer->offers[buffer->offered];
    offer->first = draw(worker, WINDOWS);
    offer->last = offer->first + draw(worker, WINDOWS - offer->first);
    char *start = buffer->ptr + window_offset(buffer, offer->first);
    if (buffer->registered)
        expect_ok(CALL(worker, export, index,
                       ipccache_register(&buffer->regions[buffer->offered], start,
                                         offer_size(buffer, offer))));
    expect_ok(CALL(worker, export, index, export_offer(buffer, buffer->offered, &offer->desc)));
    offer->has_handle = has_native_handle(buffer) && !one_in(worker, 4);
    if (offer->has_handle)
        expect_ok(CALL(worker, export, index, ipc_handle_get(offer->handle, buffer->ptr)));
    if (!one_in(worker, 4))
        announce(worker, index, offer);
    buffer->offered++;
}

static void deregister(struct worker *worker, unsigned index, unsigned number)
{
    ipccache_region_t **region = &worker->model->buffers[index].regions[number];
    if (*region)
        expect_ok(CALL(worker, deregister, index, ipccache_deregister(*region)));
    *region = NULL;
}

/* The offer of memory that goes back to being watched stays good. */
static void deregister_one(struct worker *worker, unsigned index)
{
    const struct buffer *buffer = &worker->model->buffers[index];
    unsigned number = draw(worker, buffer->offered);
    if (number < buffer->ended || !needs_revoke(buffer))
        deregister(worker, index, number);
}

static enum memory_kind draw_kind(struct worker *worker)
{
    static const struct {
        const char *name;
        enum memory_kind kind;
        unsigned needs, weight;
    } kinds[] = {
        {"device", MEMORY_DEVICE, CAP_GPU, 7}, {"host", MEMORY_HOST, 0, 1},
        {"host", MEMORY_HOST, CAP_HOST, 8},    {"plain", MEMORY_PLAIN, 0, 1},
        {"pinned", MEMORY_PINNED, CAP_GPU, 1}, {"pool", MEMORY_POOL, CAP_POOLS, 1},
        {"vmm", MEMORY_VMM, CAP_VMM, 2},       {"fabric", MEMORY_VMM_FABRIC, CAP_FABRIC, 1},
    };
    enum memory_kind kind = MEMORY_HOST;
    unsigned total = 0;
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (!kit_has(kinds[i].needs) || is_left_out(kinds[i].name))
            continue;
        total += kinds[i].weight;
        if (draw(worker, total) < kinds[i].weight)
            kind = kinds[i].kind;
    }
    return kind;
}

static ipccache_status_t make_memory(struct buffer *buffer)
{
    void *ptr;
    if (is_vmm(buffer)) {
        expect_zero(kit->vmm_reserve(&ptr, buffer->size));
        for (size_t at = 0; at < buffer->size; at += VMM_CHUNK)
            expect_zero(kit->vmm_map((char *)ptr + at, VMM_CHUNK, buffer->kind));
    } else {
        ptr = memory_alloc(buffer->size, buffer->kind);
    }
    buffer->ptr = ptr;
    for (unsigned window = 0; window < WINDOWS; window++) {
        uint64_t marks[MARKS];
        for (unsigned i = 0; i < MARKS; i++)
            marks[i] = window_mark(buffer, window, i);
        char *there = buffer->ptr + window_offset(buffer, window);
        if (is_in_host(buffer))
            memcpy(there, marks, sizeof(marks));
        else
            expect_zero(tools->copy(there, marks, sizeof(marks)));
    }
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t drop_memory(const struct buffer *buffer)
{
    if (is_vmm(buffer)) {
        for (size_t at = 0; at < buffer->size; at += VMM_CHUNK)
            expect_zero(kit->vmm_unmap(buffer->ptr + at, VMM_CHUNK));
        expect_zero(kit->vmm_unreserve(buffer->ptr, buffer->size));
    } else {
        memory_free(buffer->ptr);
    }
    return IPCCACHE_SUCCESS;
}

static void allocate(struct worker *worker, unsigned index)
{
    /* Few sizes, so that addresses and handles repeat. The small ones share a driver's block. */
    static const size_t sizes[] = {4 * KIB, 256 * KIB, 256 * KIB, 512 * KIB,
                                   BLOCK,   BLOCK,     2 * BLOCK};
    struct buffer *buffer = &worker->model->buffers[index];
    const struct rank *rank = &worker->model->ranks[worker->rank];
    bool was_visible = atomic_exchange(&buffer->visible, false);
    for (unsigned other = 0; other < RANKS; other++) {
        if (buffer->pins[other] > 0) {
            buffer->visible = was_visible;
            return;
        }
    }
    size_t kept = offsetof(struct buffer, serial);
    memset((char *)buffer + kept, 0, sizeof(*buffer) - kept);
    buffer->serial = random_next(&worker->random) >> 8;
    buffer->life = rank->life;
    buffer->rude = rank->rude;
    buffer->kind = draw_kind(worker);
    buffer->registered = one_in(worker, 3) && !is_left_out("regions");
    buffer->size = is_vmm(buffer) ? (1 + draw(worker, WINDOWS)) * (size_t)VMM_CHUNK
                                  : sizes[draw(worker, is_plain(buffer) ? 2 : COUNT_OF(sizes))];
    (void)CALL(worker, allocate, index, make_memory(buffer));
    export_anew(worker, index);
    buffer->visible = true;
}

static void use_own(struct worker *worker, unsigned index)
{
    const struct buffer *buffer = &worker->model->buffers[index];
    unsigned number = draw(worker, buffer->offered);
    const struct offer *offer = &buffer->offers[number];
    char *start = buffer->ptr + window_offset(buffer, offer->first);
    bool ended = number < buffer->ended;
    ipccache_ref_t ref;
    expect_status(CALL(worker, use_own, index, ipc_handle_acquire(&ref, &offer->desc, 0)),
                  is_plain(buffer) ? IPCCACHE_ERR_UNSUPPORTED
                  : ended          ? IPCCACHE_ERR_STALE
                                   : IPCCACHE_SUCCESS);
    ipccache_desc_t again;
    if (ended && buffer->regions[number])
        expect_status(export_offer(buffer, number, &again), IPCCACHE_ERR_STALE);
    if (ended)
        return;
    if (!is_plain(buffer)) {
        expect(ref.ptr == start);
        expect_ok(ipc_handle_release(&ref));
    }
    if (offer->has_handle) {
        expect_ok(ipc_handle_open(&ref.ptr, offer->handle));
        expect(ref.ptr == buffer->ptr);
        expect_ok(ipc_handle_close(ref.ptr));
    }
    if (offer->has_parcel) {
        expect_ok(parcel_acquire(&ref, &offer->parcel, 0));
        expect(ref.ptr == buffer->ptr);
        expect_ok(ipc_handle_release(&ref));
    }
    expect_ok(export_offer(buffer, number, &again));
    if (memcmp(&again, &offer->desc, ipccache_desc_size(&offer->desc)) != 0)
        broken(worker, index, "exporting offer %u again gave another descriptor", number);
}

static void begin_ending(struct worker *worker, struct buffer *buffer)
{
    buffer->ending = buffer->offered;
    if (!is_in_host(buffer) && kit_has(CAP_UNTRACKED) &&
        first_rank_in(worker->model, buffer->unseen) < RANKS)
        worker->model->ranks[worker->rank].loose = true;
}

static void expect_not_held(const struct worker *worker, unsigned index, const char *call)
{
    unsigned rank = first_rank_in(worker->model, worker->model->buffers[index].held);
    if (rank < RANKS)
        broken(worker, index, "%s succeeded while rank %u was using it", call, rank);
}

/* The kernel can tell, for host memory. A rank that is being killed lets go in its own time. */
static void expect_mapped_nowhere(const struct worker *worker, unsigned index)
{
    unsigned long inode = maps_inode_at(worker->model->buffers[index].ptr);
    expect(inode != 0);
    for (unsigned i = 0; i < RANKS; i++) {
        const struct rank *rank = &worker->model->ranks[i];
        if (i != worker->rank && maps_have_inode(rank->pid, inode) && rank->dying != rank->life)
            broken(worker, index, "rank %u has it mapped after a revoke succeeded", i);
    }
}

ipccache_status_t owner_revoke(struct worker *worker, unsigned index, int timeout_ms)
{
    struct buffer *buffer = &worker->model->buffers[index];
    size_t size = has_native_handle(buffer) && one_in(worker, 2) ? 0 : buffer->size;
    begin_ending(worker, buffer);
    ipccache_status_t status =
        CALL(worker, revoke, index, ipccache_revoke(buffer->ptr, size, timeout_ms));
    buffer->ended = buffer->offered;
    if (status == IPCCACHE_SUCCESS) {
        expect_not_held(worker, index, "a revoke");
        if (buffer->kind == MEMORY_HOST && one_in(worker, 8))
            expect_mapped_nowhere(worker, index);
    } else if (status != IPCCACHE_ERR_BUSY && status != IPCCACHE_ERR_TIMEOUT) {
        broken(worker, index, "a revoke gave \"%s\"", ipccache_status_string(status));
    }
    return status;
}

void owner_free(struct worker *worker, unsigned index)
{
    struct buffer *buffer = &worker->model->buffers[index];
    buffer->closed = !buffer->freed_in_use;
    begin_ending(worker, buffer);
    for (unsigned number = 0; number < buffer->offered; number++)
        deregister(worker, index, number);
    (void)CALL(worker, free, index, drop_memory(buffer));
    if (buffer->kind == MEMORY_HOST)
        buffer->ended = buffer->offered;
    buffer->freed = true;
}

/* Relies only on the library's status, since holders may be in the middle of an acquire. */
static void revoke_and_maybe_free(struct worker *worker, unsigned index)
{
    struct buffer *buffer = &worker->model->buffers[index];
    int timeout_ms = one_in(worker, 4) ? 0 : 1 << draw(worker, 3);
    if (owner_revoke(worker, index, timeout_ms) == IPCCACHE_SUCCESS &&
        first_rank_in(worker->model, buffer->unseen) == RANKS && !one_in(worker, 3))
        owner_free(worker, index);
    else if (one_in(worker, 2))
        export_anew(worker, index);
}

static void free_unannounced(struct worker *worker, unsigned index)
{
    struct buffer *buffer = &worker->model->buffers[index];
    /* The real driver corrupts its heap if a chunk is unmapped while a holder asks for it. */
    if (needs_revoke(buffer) || (buffer->rude && is_vmm(buffer) && !kit_has(CAP_DOUBLE))) {
        revoke_and_maybe_free(worker, index);
    } else if (buffer->rude) {
        buffer->freed_in_use = true;
        owner_free(worker, index);
    } else {
        buffer->closed = true;
        if (first_rank_in(worker->model, buffer->pins) == RANKS)
            owner_free(worker, index);
        else
            buffer->closed = false;
    }
}

void op_allocate(struct worker *worker)
{
    with_entry(worker, false, allocate);
}

void op_export(struct worker *worker)
{
    with_entry(worker, true, export_anew);
}

void op_deregister(struct worker *worker)
{
    with_entry(worker, true, deregister_one);
}

void op_use_own(struct worker *worker)
{
    with_entry(worker, true, use_own);
}

void op_free(struct worker *worker)
{
    with_entry(worker, true, free_unannounced);
}

void op_revoke(struct worker *worker)
{
    with_entry(worker, true, revoke_and_maybe_free);
}

void op_reclaim(struct worker *worker)
{
    unsigned freed[RANK_BUFFERS];
    unsigned count = 0;
    for (unsigned i = 0; i < RANK_BUFFERS; i++) {
        unsigned index = worker->rank * RANK_BUFFERS + i;
        const struct buffer *buffer = &worker->model->buffers[index];
        if (!claim(index))
            continue;
        if (buffer->freed && buffer->life == worker->model->ranks[worker->rank].life)
            freed[count++] = index;
        else
            unclaim(index);
    }
    ipccache_status_t status = CALL(worker, reclaim, 0, ipccache_reclaim((int)draw(worker, 3)));
    if (status != IPCCACHE_ERR_BUSY && status != IPCCACHE_ERR_TIMEOUT)
        expect_ok(status);
    while (count > 0) {
        unsigned index = freed[--count];
        struct buffer *buffer = &worker->model->buffers[index];
        buffer->ended = buffer->offered;
        if (status == IPCCACHE_SUCCESS)
            expect_not_held(worker, index, "a reclaim");
        unclaim(index);
    }
}

void owner_check_contents(struct worker *worker, unsigned index)
{
    const struct buffer *buffer = &worker->model->buffers[index];
    for (unsigned window = 0; window < WINDOWS; window++) {
        struct window found;
        peek(buffer, &found, buffer->ptr + window_offset(buffer, window), sizeof(found));
        expect_marks(worker, index, window, found.marks);
        for (unsigned writer = 0; writer < WORKERS; writer++)
            expect_cell(worker, index, window, writer, found.cells[writer]);
    }
}
