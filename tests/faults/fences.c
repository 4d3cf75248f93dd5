/* The scenario in which the failing process signals a fence, and waits for one that breaks. */
#include "harness/fence.h"
#include "round.h"

struct visit {
    ipccache_desc_t desc;
    struct outcome outcome;
};

static void wait_for_one(void *arg)
{
    struct visit *visit = arg;
    ipccache_fence_t *fence = NULL;
    visit->outcome = outcome_of(ipccache_fence_open(&fence, &visit->desc));
    if (!fence)
        return;
    expect_ok(ipccache_fence_wait(fence, 1, PATIENCE_MS));
    expect_ok(ipccache_fence_close(fence));
}

static void signal_ours(struct peer *partner, void *stream)
{
    ipccache_fence_t *fence = NULL;
    struct visit visit;
    attempt(ipccache_fence_create(&fence, &visit.desc));
    attempt(ipccache_fence_signal(fence, 1, 0, stream ? stream : IPCCACHE_SYNC));
    attempt(ipccache_fence_wait(fence, 1, PATIENCE_MS));
    do
        peer_call(partner, wait_for_one, &visit);
    while (round_forgives(HERE, visit.outcome));
    attempt(ipccache_fence_close(fence));
}

static ipccache_status_t open_by_tries(ipccache_fence_t **fence, const ipccache_desc_t *desc)
{
    ipccache_status_t status;
    eventually((status = ipccache_fence_try_open(fence, desc)) != IPCCACHE_ERR_AGAIN);
    return status;
}

/* The partner has to last the round, so the signaller is a third process. */
static void outlive_theirs(void *stream)
{
    struct peer *signaller = peer_start(.no_vendor = true);
    struct test_fence fences[] = {fence_create(signaller), fence_create(signaller)};
    ipccache_fence_t *opened[2] = {NULL, NULL};
    attempt(ipccache_fence_open(&opened[0], &fences[0].desc));
    attempt(open_by_tries(&opened[1], &fences[1].desc));
    if (stream)
        attempt(ipccache_fence_wait_async(opened[1], 1, IPCCACHE_CURRENT_DEVICE, stream));
    attempt(ipccache_fence_close(opened[1]));
    expect_status(ipccache_fence_wait(opened[0], 1, 1), IPCCACHE_ERR_TIMEOUT);
    expect(!stream || kit->stream_busy(stream));

    peer_kill(signaller);
    expect_status(ipccache_fence_wait(opened[0], 1, PATIENCE_MS), IPCCACHE_ERR_UNREACHABLE);
    eventually(!stream || !kit->stream_busy(stream));
    attempt(ipccache_fence_close(opened[0]));
}

void play_fences(struct peer *partner, enum memory_kind kind)
{
    (void)kind;
    void *stream = NULL;
    if (kit_has(CAP_COUNTERS))
        expect_zero(kit->stream_create(&stream));
    signal_ours(partner, stream);
    outlive_theirs(stream);
    attempt(ipccache_trim());
    if (stream)
        expect_zero(kit->stream_destroy(stream));
}
