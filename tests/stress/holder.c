/* The holder's operations, and which of their outcomes the model allows. */
#include "worker.h"

#include <string.h>

#define ONE_USE (UINT64_C(1) << 48)

static struct {
    pthread_mutex_t lock;
    struct use uses[HANDOFFS];
    unsigned count;
} handoff = {.lock = PTHREAD_MUTEX_INITIALIZER};

static struct buffer *buffer_of(const struct worker *worker, const struct use *use)
{
    return &worker->model->buffers[use->buffer];
}

static const struct offer *offer_of(const struct worker *worker, const struct use *use)
{
    return &buffer_of(worker, use)->offers[use->offer];
}

static unsigned view_of(const struct buffer *buffer, const struct use *use)
{
    bool second = use->device == 1 && !is_in_host(buffer);
    return (has_one_view(buffer) ? 0 : use->offer) * DEVICES + second;
}

static void unpin(struct worker *worker, const struct use *use)
{
    buffer_of(worker, use)->pins[worker->rank]--;
}

static void note_start(const struct worker *worker, struct use *use)
{
    const struct buffer *buffer = buffer_of(worker, use);
    use->was_ended = use->offer < buffer->ended;
    use->was_dead = worker->model->ranks[owner_of(use->buffer)].dead >= buffer->life;
}

/* Pins another rank's buffer, and picks an offer that a correct program could pass. */
static bool choose(struct worker *worker, struct use *use, bool any_device)
{
    if (owner_of(worker->favourite) == worker->rank || one_in(worker, 4))
        worker->favourite =
            ((worker->rank + 1) * RANK_BUFFERS + draw(worker, BUFFERS - RANK_BUFFERS)) % BUFFERS;
    *use = (struct use){.buffer = worker->favourite, .device = (int)draw(worker, 2) - 1};
    struct buffer *buffer = buffer_of(worker, use);
    if (!buffer_pin(buffer, worker->rank))
        return false;
    unsigned offered = buffer->offered;
    use->offer = one_in(worker, 4) ? draw(worker, offered) : offered - 1;
    if (any_device && kit_has(CAP_DOUBLE | CAP_TWO_DEVICES) && buffer->serial % 4 == 0 &&
        one_in(worker, 2))
        use->device = 1;
    note_start(worker, use);
    if (use->was_ended || use->was_dead)
        worker->favourite = worker->rank * RANK_BUFFERS;
    if (buffer->closed && !use->was_ended && !use->was_dead) {
        unpin(worker, use);
        return false;
    }
    buffer->touched[worker->rank] |= 1U << view_of(buffer, use);
    return true;
}

static bool is_allowed(const struct worker *worker, const struct use *use, ipccache_status_t status)
{
    const struct buffer *buffer = buffer_of(worker, use);
    bool ending = use->offer < buffer->ending;
    bool dying = is_dying(worker->model, use->buffer);
    bool loose = worker->model->ranks[owner_of(use->buffer)].loose;
    if (status == IPCCACHE_ERR_STALE)
        return ending || use->was_dead;
    /* A vendor's handle need not name its owner, so only its export can lead there. */
    if (status == IPCCACHE_ERR_UNREACHABLE &&
        (dying || (use->native && ending && !is_in_host(buffer))))
        return true;
    if (use->was_ended || use->was_dead)
        return false;
    if (status == IPCCACHE_SUCCESS)
        return true;
    /* Freed memory that is still in use, here, can be in the way of its successor. */
    if (status == IPCCACHE_ERR_BUSY)
        return (buffer->rude || loose) && !is_in_host(buffer);
    /* The driver may be the first to learn of a death or a free, and then gives its own error. */
    return (dying || (buffer->freed_in_use && !is_in_host(buffer))) &&
           status != IPCCACHE_ERR_TIMEOUT;
}

/* Gives whether the call succeeded. If not, the use is over. */
static bool judge(struct worker *worker, const struct use *use, ipccache_status_t status)
{
    if (!is_allowed(worker, use, status))
        broken(worker, use->buffer, "offer %u%s on device %d gave \"%s\"%s", use->offer,
               use->native ? "'s handle" : "", use->device, ipccache_status_string(status),
               use->was_ended || use->was_dead ? " after its end" : "");
    if (status != IPCCACHE_SUCCESS)
        unpin(worker, use);
    return status == IPCCACHE_SUCCESS;
}

/* To be asked after the bytes have been read. */
static bool is_intact(const struct buffer *buffer, const struct use *use)
{
    return use->lasts || buffer->kind == MEMORY_HOST || !buffer->freed_in_use;
}

static unsigned draw_window(struct worker *worker, const struct use *use)
{
    const struct offer *offer = offer_of(worker, use);
    return use->native ? draw(worker, WINDOWS)
                       : offer->first + draw(worker, offer->last - offer->first + 1);
}

/* From the start of the use's range. */
static size_t offset_of(const struct worker *worker, const struct use *use, unsigned window)
{
    const struct buffer *buffer = buffer_of(worker, use);
    return window_offset(buffer, window) -
           (use->native ? 0 : window_offset(buffer, offer_of(worker, use)->first));
}

static void check_bytes(struct worker *worker, const struct use *use)
{
    const struct buffer *buffer = buffer_of(worker, use);
    unsigned window = draw_window(worker, use);
    const struct window *there = (void *)((char *)use->ref.ptr + offset_of(worker, use, window));
    uint64_t marks[MARKS];
    uint64_t cell;
    peek(buffer, marks, there->marks, sizeof(marks));
    if (is_intact(buffer, use))
        expect_marks(worker, use->buffer, window, marks);
    if (buffer->cells[window][worker->id]) {
        peek(buffer, &cell, &there->cells[worker->id], sizeof(cell));
        expect_cell(worker, use->buffer, window, worker->id, cell);
    }
}

/* All uses of a view at one time must have one address. */
static void enter_view(struct worker *worker, struct use *use)
{
    struct buffer *buffer = buffer_of(worker, use);
    _Atomic uint64_t *view = &buffer->views[worker->rank][view_of(buffer, use)];
    uint64_t base = ((uintptr_t)use->ref.ptr + offset_of(worker, use, WINDOWS - 1)) % ONE_USE;
    uint64_t word = *view;
    do {
        if (word >= ONE_USE && word % ONE_USE != base)
            broken(worker, use->buffer, "it is mapped twice");
    } while (!atomic_compare_exchange_weak(view, &word, word - word % ONE_USE + ONE_USE + base));
    use->viewed = true;
}

/* Takes the use out of the model, just before its release. The pin stays. */
static void leave(struct worker *worker, const struct use *use)
{
    struct buffer *buffer = buffer_of(worker, use);
    check_bytes(worker, use);
    if (use->viewed)
        buffer->views[worker->rank][view_of(buffer, use)] -= ONE_USE;
    if (use->held)
        buffer->held[worker->rank]--;
}

ipccache_status_t holder_give_back(struct use *use)
{
    return use->native && !use->foreign ? ipc_handle_close(use->ref.ptr)
                                        : ipc_handle_release(&use->ref);
}

static void release(struct worker *worker, struct use *use, enum operation operation)
{
    leave(worker, use);
    call_begin(worker, operation, use->buffer);
    expect_ok(call_end(worker, holder_give_back(use)));
    if (use->unseen)
        buffer_of(worker, use)->unseen[worker->rank]--;
    unpin(worker, use);
}

/* After an acquire or an open has succeeded. */
static void keep(struct worker *worker, struct use *use)
{
    struct buffer *buffer = buffer_of(worker, use);
    if (!use->native)
        expect_eq(use->ref.size, offer_size(buffer, offer_of(worker, use)));
    /* An open that raced a free may have mapped whatever came next. */
    bool certain = !buffer->freed_in_use;
    use->lasts = certain && has_own_block(buffer);
    /* A foreign handle that may be of other memory by now is opened anew, beside the old mapping.
     */
    bool doubtful =
        worker->model->ranks[owner_of(use->buffer)].loose && !kit_has(CAP_UNIQUE_HANDLES);
    if (certain && !doubtful && (!use->foreign || has_native_handle(buffer)))
        enter_view(worker, use);
    use->held = certain && !use->unseen;
    if (use->held)
        buffer->held[worker->rank]++;
    check_bytes(worker, use);
    if (certain && worker->hold_count < HOLDS)
        worker->holds[worker->hold_count++] = *use;
    else
        release(worker, use, OP_release);
}

static void finish_acquire(struct worker *worker, struct use *use, ipccache_status_t status)
{
    if (is_plain(buffer_of(worker, use))) {
        expect_status(status, IPCCACHE_ERR_UNSUPPORTED);
        worker->favourite = worker->rank * RANK_BUFFERS;
        unpin(worker, use);
    } else if (judge(worker, use, status)) {
        keep(worker, use);
    }
}

void op_acquire(struct worker *worker)
{
    struct use use;
    if (!choose(worker, &use, true))
        return;
    const ipccache_desc_t *desc = &offer_of(worker, &use)->desc;
    finish_acquire(
        worker, &use,
        CALL(worker, acquire, use.buffer, ipc_handle_acquire(&use.ref, desc, use.device)));
}

void op_try_acquire(struct worker *worker)
{
    struct use *use = &worker->attempt;
    if (!worker->attempting && !choose(worker, use, true))
        return;
    note_start(worker, use);
    const ipccache_desc_t *desc = &offer_of(worker, use)->desc;
    ipccache_status_t status = CALL(worker, try_acquire, use->buffer,
                                    ipc_handle_try_acquire(&use->ref, desc, use->device));
    worker->attempting = status == IPCCACHE_ERR_AGAIN;
    if (!worker->attempting)
        finish_acquire(worker, use, status);
}

/* The open may go on behind it, and a real driver does not survive an unmap beside that. */
void op_cancel(struct worker *worker)
{
    const struct use *use = &worker->attempt;
    if (!worker->attempting || !(kit_has(CAP_DOUBLE) || kit_has(CAP_HOST)))
        return;
    expect_ok(CALL(worker, cancel, use->buffer,
                   ipc_handle_cancel_acquire(&offer_of(worker, use)->desc, use->device)));
    worker->attempting = false;
    worker->lingering[use->buffer]++;
}

void op_trim_owner(struct worker *worker)
{
    struct use use;
    ipccache_desc_info_t info;
    if (!choose(worker, &use, false))
        return;
    const struct offer *offer = offer_of(worker, &use);
    expect_ok(ipccache_desc_info(&info, sizeof(info), &offer->desc));
    uint64_t owner =
        offer->has_parcel && one_in(worker, 2) ? offer->parcel.fields.owner : info.owner;
    int timeout_ms = (int)draw(worker, 2);
    ipccache_status_t status =
        CALL(worker, trim_owner, use.buffer, ipccache_trim_owner(owner, timeout_ms));
    if (status != IPCCACHE_ERR_TIMEOUT || timeout_ms == 0)
        expect_ok(status);
    unpin(worker, &use);
}

/* A handle says nothing of its export, so only one of a live offer has a defined outcome. */
static void open_handle(struct worker *worker, bool foreign)
{
    struct use use;
    if (!choose(worker, &use, false))
        return;
    struct buffer *buffer = buffer_of(worker, &use);
    const struct offer *offer = offer_of(worker, &use);
    use.native = true;
    use.foreign = foreign;
    buffer->unseen[worker->rank]++;
    if (!(foreign ? offer->has_parcel : offer->has_handle) || use.offer < buffer->ending ||
        is_dying(worker->model, use.buffer)) {
        buffer->unseen[worker->rank]--;
        unpin(worker, &use);
        return;
    }
    if (!has_native_handle(buffer)) /* it gets a mapping beside those of the descriptors */
        buffer->touched[worker->rank] |= 1U << OFFERS * DEVICES;
    ipccache_status_t status =
        foreign ? CALL(worker, acquire_foreign, use.buffer,
                       parcel_acquire(&use.ref, &offer->parcel, use.device))
                : CALL(worker, open, use.buffer, ipc_handle_open(&use.ref.ptr, offer->handle));
    use.unseen = status == IPCCACHE_SUCCESS && has_native_handle(buffer) && !is_in_host(buffer) &&
                 kit_has(CAP_UNTRACKED) &&
                 (use.offer < buffer->ending || worker->model->ranks[owner_of(use.buffer)].loose);
    if (!use.unseen)
        buffer->unseen[worker->rank]--;
    if (judge(worker, &use, status))
        keep(worker, &use);
}

void op_open(struct worker *worker)
{
    open_handle(worker, false);
}

void op_acquire_foreign(struct worker *worker)
{
    open_handle(worker, true);
}

static struct use take_hold(struct worker *worker)
{
    struct use *hold = &worker->holds[draw(worker, worker->hold_count)];
    struct use use = *hold;
    *hold = worker->holds[--worker->hold_count];
    return use;
}

void op_release(struct worker *worker)
{
    if (worker->hold_count == 0)
        return;
    struct use use = take_hold(worker);
    release(worker, &use, OP_release);
}

/* Leaves a use in `handoff` for another thread, or releases one from there. */
void op_hand_over(struct worker *worker)
{
    struct use use;
    pthread_mutex_lock(&handoff.lock);
    bool taken = handoff.count > draw(worker, HANDOFFS);
    if (taken)
        use = handoff.uses[--handoff.count];
    else if (worker->hold_count > 0)
        handoff.uses[handoff.count++] = take_hold(worker);
    pthread_mutex_unlock(&handoff.lock);
    if (taken)
        release(worker, &use, OP_hand_over);
}

static void land(struct worker *worker)
{
    if (!worker->flying)
        return;
    worker->flying = false;
    const struct use *use = &worker->flight;
    uint64_t marks[MARKS];
    expect_zero(kit->stream_sync(worker->stream));
    expect_zero(tools->copy(marks, worker->landing, sizeof(marks)));
    if (is_intact(buffer_of(worker, use), use))
        expect_marks(worker, use->buffer, offer_of(worker, use)->first, marks);
}

/* Makes the stream ready for a read, which now and then has to wait there. */
static void take_off(struct worker *worker)
{
    land(worker);
    if (kit_has(CAP_KERNELS) && one_in(worker, 8))
        expect_zero(kit->launch_spin(worker->stream, 1));
}

static void note_flight(struct worker *worker, const struct use *use)
{
    worker->flight = *use;
    worker->flying = worker->stream != NULL;
    worker->lingering[use->buffer]++;
}

void op_release_async(struct worker *worker)
{
    if (worker->hold_count == 0)
        return;
    struct use use = take_hold(worker);
    if (use.native || use.device == 1) {
        release(worker, &use, OP_release);
        return;
    }
    if (worker->stream) {
        take_off(worker);
        expect_zero(
            kit->copy_async(worker->landing, use.ref.ptr, sizeof(uint64_t[MARKS]), worker->stream));
    }
    leave(worker, &use);
    expect_ok(CALL(worker, release_async, use.buffer,
                   ipc_handle_release_async(&use.ref, worker->stream)));
    note_flight(worker, &use);
}

static void read_on_stream(struct worker *worker, const struct use *use)
{
    take_off(worker);
    ipccache_status_t status = CALL(worker, read, use->buffer,
                                    ipccache_read(worker->landing, &offer_of(worker, use)->desc, 0,
                                                  sizeof(uint64_t[MARKS]), worker->stream));
    if (judge(worker, use, status))
        note_flight(worker, use);
}

void op_read(struct worker *worker)
{
    struct use use;
    if (!choose(worker, &use, false))
        return;
    if (worker->stream && one_in(worker, 16)) {
        read_on_stream(worker, &use);
        return;
    }
    unsigned window = draw_window(worker, &use);
    uint64_t marks[MARKS] = {0};
    ipccache_status_t status =
        CALL(worker, read, use.buffer,
             ipccache_read(marks, &offer_of(worker, &use)->desc, offset_of(worker, &use, window),
                           sizeof(marks), IPCCACHE_SYNC));
    if (!judge(worker, &use, status))
        return;
    if (is_intact(buffer_of(worker, &use), &use))
        expect_marks(worker, use.buffer, window, marks);
    unpin(worker, &use);
}

void op_write(struct worker *worker)
{
    struct use use;
    if (!choose(worker, &use, false))
        return;
    struct buffer *buffer = buffer_of(worker, &use);
    if (buffer->rude && !is_in_host(buffer)) { /* it could land in the next allocation */
        unpin(worker, &use);
        return;
    }
    unsigned window = draw_window(worker, &use);
    size_t offset = offset_of(worker, &use, window) + offsetof(struct window, cells) +
                    worker->id * sizeof(uint64_t);
    uint64_t value = random_next(&worker->random) | 1;
    uint64_t before = atomic_exchange(&buffer->cells[window][worker->id], 0);
    ipccache_status_t status = CALL(worker, write, use.buffer,
                                    ipccache_write(&offer_of(worker, &use)->desc, offset, &value,
                                                   sizeof(value), IPCCACHE_SYNC));
    buffer->cells[window][worker->id] = status == IPCCACHE_SUCCESS ? value : before;
    if (judge(worker, &use, status))
        unpin(worker, &use);
}

/* A hit does not read every byte, so it may succeed; but never with other memory. */
void op_acquire_damaged(struct worker *worker)
{
    struct use use;
    if (!choose(worker, &use, false))
        return;
    ipccache_desc_t desc = offer_of(worker, &use)->desc;
    unsigned bit = draw(worker, (unsigned)ipccache_desc_size(&desc) * 8);
    desc.bytes[bit / 8] ^= (unsigned char)(1U << bit % 8);
    ipccache_status_t status =
        CALL(worker, acquire_damaged, use.buffer, ipc_handle_acquire(&use.ref, &desc, use.device));
    if (status == IPCCACHE_ERR_INVALID || status == IPCCACHE_ERR_VERSION)
        unpin(worker, &use);
    else
        finish_acquire(worker, &use, status);
}

void holder_end_burst(struct worker *worker)
{
    land(worker);
    /* With CLOSE=manual, what it waits for may be a close that only this process can make. */
    eventually(!worker->attempting || (op_try_acquire(worker), !worker->attempting) ||
               ipccache_progress() != IPCCACHE_SUCCESS);
}

void holder_unpin_lingering(struct worker *worker)
{
    for (unsigned i = 0; i < BUFFERS; i++)
        worker->model->buffers[i].pins[worker->rank] -= worker->lingering[i];
    memset(worker->lingering, 0, sizeof(worker->lingering));
}

unsigned holder_check_all(struct worker workers[THREADS])
{
    unsigned count = handoff.count;
    for (unsigned i = 0; i < handoff.count; i++)
        check_bytes(workers, &handoff.uses[i]);
    for (struct worker *worker = workers; worker < workers + THREADS; worker++)
        for (unsigned i = 0; i < worker->hold_count; i++, count++)
            check_bytes(worker, &worker->holds[i]);
    return count;
}

void holder_release_all(struct worker workers[THREADS])
{
    while (handoff.count > 0)
        release(workers, &handoff.uses[--handoff.count], OP_hand_over);
    for (struct worker *worker = workers; worker < workers + THREADS; worker++)
        while (worker->hold_count > 0)
            release(worker, &worker->holds[--worker->hold_count], OP_hand_over);
}
