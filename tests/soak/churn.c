/* One round of the soak test. Each step waits until what it made has gone, so that no round needs
 * more at one time than the first ones did. */
#include "soak.h"

static const struct {
    enum memory_kind kind;
    unsigned needs;
    bool free_is_seen; /* else it has to be revoked first */
} kinds[] = {
    {MEMORY_DEVICE, 0, true},
    {MEMORY_HOST, 0, true},
    {MEMORY_PLAIN, 0, false},
    {MEMORY_PINNED, CAP_GPU, false},
    {MEMORY_POOL, CAP_POOLS, false},
    {MEMORY_VMM, CAP_VMM, true},
    {MEMORY_VMM_FABRIC, CAP_FABRIC, true},
};

static void wait_until_gone(const struct survivors *survivors)
{
    eventually(stats_of(survivors->holder).mappings == 1);
    eventually(stats_of(survivors->owner).exports == 1);
}

/* Every way to reach the buffer that its kind has. */
static void use_buffer(void *arg)
{
    const struct shared *buffer = arg;
    char byte;
    expect_ok(ipccache_read(&byte, &buffer->desc, 0, 1, IPCCACHE_SYNC));
    if (buffer->kind == MEMORY_PLAIN || buffer->kind == MEMORY_PINNED)
        return;
    if (buffer->kind == MEMORY_DEVICE || buffer->kind == MEMORY_HOST)
        touch_handle(NULL, buffer);
    ipccache_ref_t ref = hold(NULL, buffer);
    void *stream = IPCCACHE_SYNC;
    if (kit_has(CAP_STREAMS))
        expect_zero(kit->stream_create(&stream));
    expect_ok(ipc_handle_release_async(&ref, stream));
    eventually(stats().releases_pending == 0);
    if (kit_has(CAP_STREAMS))
        expect_zero(kit->stream_destroy(stream));
}

/* ---- Threads ---- */

struct handover {
    struct shared buffer;
    ipccache_ref_t ref;
    void *ptr;
};

static void open_and_exit(void *arg)
{
    struct handover *handover = arg;
    handover->ref = hold(NULL, &handover->buffer);
    expect_ok(ipc_handle_open(&handover->ptr, handover->buffer.handle));
}

static void run_short_threads(void *lasting)
{
    for (int i = 0; i < 4; i++)
        thread_join(thread_start(use_buffer, lasting));
    struct handover handover = {.buffer = *(const struct shared *)lasting};
    thread_join(thread_start(open_and_exit, &handover));
    let_go(NULL, handover.ref);
    expect_ok(ipc_handle_close(handover.ptr));
}

static void churn_threads(const struct survivors *survivors)
{
    struct shared lasting = survivors->lasting;
    peer_call(survivors->holder, run_short_threads, &lasting);
}

/* ---- Exports ---- */

static void churn_exports(const struct survivors *survivors, bool revoke)
{
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (!kit_has(kinds[i].needs))
            continue;
        struct shared buffer = share_kind(survivors->owner, BLOCK, kinds[i].kind);
        peer_call(survivors->holder, use_buffer, &buffer);
        if (revoke || !kinds[i].free_is_seen)
            expect_ok(share_revoke(survivors->owner, &buffer, PATIENCE_MS, NULL));
        share_free(survivors->owner, &buffer);
        wait_until_gone(survivors);
    }
}

/* ---- Cancelled tries ---- */

struct attempt {
    struct shared buffer;
    uint64_t misses;
};

/* Host memory needs a file descriptor from its owner, so the first try only starts the open. The
 * result waits IPCCACHE_TIMEOUT for its caller, and must have gone before the next measurement. */
static void try_once(void *arg)
{
    struct attempt *attempt = arg;
    ipccache_ref_t ref;
    attempt->misses = stats().misses;
    expect_ok(ipccache_configure("TIMEOUT", "1s"));
    expect_status(ipc_handle_try_acquire(&ref, &attempt->buffer.desc, IPCCACHE_CURRENT_DEVICE),
                  IPCCACHE_ERR_AGAIN);
}

static void wait_for_its_open(void *arg)
{
    const struct attempt *attempt = arg;
    eventually(stats().misses > attempt->misses && library_threads().opening == 0);
    expect_ok(ipccache_configure("TIMEOUT", "30s"));
}

static void churn_tries(const struct survivors *survivors)
{
    struct attempt attempt = {.buffer = share_kind(survivors->owner, BLOCK, MEMORY_HOST)};
    peer_call(survivors->holder, try_once, &attempt);
    peer_call(survivors->holder, wait_for_its_open, &attempt);
    share_free(survivors->owner, &attempt.buffer);
    wait_until_gone(survivors);
}

/* ---- Contexts ---- */

static void use_in_new_context(void *buffer)
{
    expect_zero(kit->context_create());
    use_buffer(buffer);
    expect_zero(kit->context_destroy());
}

static void reset_device(void *unused)
{
    (void)unused;
    expect_zero(kit->reset());
}

static void use_and_reset(void *buffer)
{
    use_buffer(buffer);
    reset_device(NULL);
}

static void share_in_new_context(void *arg)
{
    struct shared *buffer = arg;
    expect_zero(kit->context_create());
    *buffer = share(NULL, BLOCK);
}

static void free_and_destroy_context(void *arg)
{
    share_free(NULL, arg);
    expect_zero(kit->context_destroy());
}

static void churn_contexts(const struct survivors *survivors, bool reset)
{
    if (!kit_has(CAP_CONTEXTS)) {
        /* With nothing mapped on the device, since HIP 7's reset hangs otherwise. */
        if (reset && kit_has(CAP_RESET))
            peer_run(survivors->holder, reset_device);
        return;
    }
    struct shared buffer = {0};
    peer_call(survivors->owner, share_in_new_context, &buffer);
    peer_call(survivors->holder, reset ? use_and_reset : use_in_new_context, &buffer);
    peer_call(survivors->owner, free_and_destroy_context, &buffer);
    wait_until_gone(survivors);
}

/* ---- Processes ---- */

static void end_peer(struct peer *peer, bool kill)
{
    if (kill)
        peer_kill(peer);
    else
        peer_exit(peer);
}

/* It ends with its exports mapped, and with a cancelled try waiting for it. */
static void churn_owner(const struct survivors *survivors, struct peer *owner, bool kill)
{
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (!kit_has(kinds[i].needs))
            continue;
        struct shared buffer = share_kind(owner, BLOCK, kinds[i].kind);
        peer_call(survivors->holder, use_buffer, &buffer);
    }
    struct attempt attempt = {.buffer = share_kind(owner, BLOCK, MEMORY_HOST)};
    if (kill)
        peer_stop(owner);
    peer_call(survivors->holder, try_once, &attempt);
    end_peer(owner, kill);
    peer_call(survivors->holder, wait_for_its_open, &attempt);
    wait_until_gone(survivors);
}

/* It ends with every kind mapped, and with the lasting buffer in use. */
static void churn_holder(const struct survivors *survivors, struct peer *holder, bool kill)
{
    struct shared buffers[COUNT_OF(kinds)] = {{0}};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (!kit_has(kinds[i].needs))
            continue;
        buffers[i] = share_kind(survivors->owner, BLOCK, kinds[i].kind);
        peer_call(holder, use_buffer, &buffers[i]);
    }
    hold(holder, &survivors->lasting);
    end_peer(holder, kill);
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (!buffers[i].ptr)
            continue;
        expect_ok(share_revoke(survivors->owner, &buffers[i], PATIENCE_MS, NULL));
        share_free(survivors->owner, &buffers[i]);
    }
    wait_until_gone(survivors);
}

void churn_round(const struct survivors *survivors, unsigned round)
{
    /* They start up meanwhile, which takes a while on a card. */
    struct peer *owner = peer_start();
    struct peer *holder = peer_start();
    bool odd = round % 2;
    churn_threads(survivors);
    churn_exports(survivors, odd);
    churn_tries(survivors);
    churn_contexts(survivors, odd);
    churn_owner(survivors, owner, odd);
    churn_holder(survivors, holder, odd);
}
