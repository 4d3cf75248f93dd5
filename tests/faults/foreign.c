/* The scenario in which the failing process announces a foreign handle, and acquires its
 * partner's. Of VMM memory that is the first chunk. */
#include "harness/parcel.h"
#include "round.h"

struct offer {
    struct shared buffer;
    struct parcel parcel;
    struct outcome outcome;
};

static void make_parcel(void *arg)
{
    struct offer *offer = arg;
    const struct shared *buffer = &offer->buffer;
    offer->parcel = parcel_make(buffer->ptr, buffer->kind >= MEMORY_VMM ? VMM_CHUNK : BUFFER_SIZE,
                                buffer->kind, buffer->seed);
}

static void announce(void *arg)
{
    const struct offer *offer = arg;
    attempt(parcel_announce(&offer->parcel, offer->buffer.ptr));
}

static void withdraw(void *arg)
{
    struct offer *offer = arg;
    parcel_close(&offer->parcel);
    buffer_free(&offer->buffer);
}

static ipccache_status_t read_start(const struct offer *offer)
{
    ipccache_ref_t ref;
    ipccache_status_t status = parcel_acquire(&ref, &offer->parcel, IPCCACHE_CURRENT_DEVICE);
    if (status != IPCCACHE_SUCCESS)
        return status;
    expect_pattern(ref.ptr, SAMPLE, offer->buffer.seed, 0);
    return ipc_handle_release(&ref);
}

static void visit(void *arg)
{
    struct offer *offer = arg;
    offer->outcome = outcome_of(read_start(offer));
}

static void hold_theirs(struct peer *partner, enum memory_kind kind, bool announced)
{
    struct offer offer = {.buffer = buffer_plan(kind)};
    peer_call(partner, buffer_alloc, &offer.buffer);
    peer_call(partner, make_parcel, &offer);
    if (announced)
        peer_call(partner, announce, &offer);
    attempt(read_start(&offer));
    attempt(ipccache_trim());
    eventually(ipccache_progress() == IPCCACHE_SUCCESS && stats().mappings == 0);
    peer_call(partner, withdraw, &offer);
}

void play_foreign(struct peer *partner, enum memory_kind kind)
{
    struct offer ours = {.buffer = buffer_plan(kind)};
    buffer_alloc(&ours.buffer);
    make_parcel(&ours);
    do {
        announce(&ours);
        peer_call(partner, visit, &ours);
    } while (round_forgives(HERE, ours.outcome));
    attempt(ipccache_revoke(ours.buffer.ptr, BUFFER_SIZE, PATIENCE_MS));
    /* If the driver has denied the allocation, that has ended the announcement. */
    if (!round_is_untracked() && !round_denies(DENIES_OBJECT))
        expect_zero(stats_of(partner).mappings);
    withdraw(&ours);

    hold_theirs(partner, kind, true);
    hold_theirs(partner, kind, false);
}
