/* What holds in every round, whatever its scenario. */
#include "round.h"

#include "harness/teardown.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static atomic_bool untracked, moved;

static void note_log(ipccache_log_level_t level, const char *message, void *arg)
{
    (void)level;
    (void)arg;
    if (strstr(message, "untracked"))
        untracked = true;
    if (strstr(message, "no longer on device") || strstr(message, "cuCtxPushCurrent"))
        moved = true;
    fprintf(stderr, "log: %s\n", message);
}

bool round_is_untracked(void)
{
    return untracked;
}

bool round_denies(enum denial denial)
{
    return fault_struck() && fault_struck()->denial == denial;
}

struct outcome outcome_of(ipccache_status_t status)
{
    struct outcome outcome = {.status = status};
    if (status != IPCCACHE_SUCCESS) {
        outcome.code = ipccache_last_driver_error();
        snprintf(outcome.text, sizeof(outcome.text), "%s", ipccache_last_error());
    }
    return outcome;
}

bool round_forgives(const char *where, struct outcome outcome)
{
    static int forgiven;
    /* If the call that goes back to the program's device fails, the library can only say so. */
    if (atomic_exchange(&moved, false))
        expect_zero(tools->set_device(0));
    if (outcome.status == IPCCACHE_SUCCESS)
        return false;
    fault_disarm();
    const struct fault *fault = fault_struck();
    const char *wrong = NULL;
    if (!fault)
        wrong = "nothing has been made to fail";
    else if (forgiven >= fault->strikes) /* try_acquire may have kept a failure for later */
        wrong = "the next call does not work";
    else if (!*outcome.text || (outcome.code != fault->code && fault->denial == DENIES_NOTHING))
        wrong = "the error does not name the cause";
    fprintf(stderr, "%s: \"%s\", code %d: %s\n", where, ipccache_status_string(outcome.status),
            outcome.code, outcome.text);
    if (wrong)
        fail_at(where, "%s", wrong);
    forgiven++;
    return true;
}

struct shared buffer_plan(enum memory_kind kind)
{
    static unsigned seeds;
    return (struct shared){.size = BUFFER_SIZE, .kind = kind, .seed = ++seeds};
}

static bool is_host(const struct shared *buffer)
{
    return buffer->kind == MEMORY_HOST ||
           (buffer->kind == MEMORY_DEVICE && kit->backend == IPCCACHE_BACKEND_HOST);
}

void buffer_alloc(void *arg)
{
    struct shared *buffer = arg;
    if (is_host(buffer)) {
        attempt(ipccache_host_alloc(&buffer->ptr, BUFFER_SIZE));
    } else if (buffer->kind >= MEMORY_VMM) {
        expect_zero(kit->vmm_reserve(&buffer->ptr, BUFFER_SIZE));
        for (size_t at = 0; at < BUFFER_SIZE; at += VMM_CHUNK)
            expect_zero(kit->vmm_map((char *)buffer->ptr + at, VMM_CHUNK, buffer->kind));
    } else {
        buffer->ptr = memory_alloc(BUFFER_SIZE, buffer->kind);
    }
    memory_fill_ends(buffer->ptr, BUFFER_SIZE, buffer->seed);
}

void buffer_free(void *arg)
{
    const struct shared *buffer = arg;
    if (buffer->kind == MEMORY_PLAIN || buffer->kind == MEMORY_POOL || round_denies(DENIES_RUNTIME))
        attempt(ipccache_revoke(buffer->ptr, BUFFER_SIZE, PATIENCE_MS));
    if (is_host(buffer)) {
        attempt(ipccache_host_free(buffer->ptr));
    } else if (buffer->kind >= MEMORY_VMM) {
        for (size_t at = 0; at < BUFFER_SIZE; at += VMM_CHUNK)
            expect_zero(kit->vmm_unmap((char *)buffer->ptr + at, VMM_CHUNK));
        expect_zero(kit->vmm_unreserve(buffer->ptr, BUFFER_SIZE));
    } else {
        memory_free(buffer->ptr);
    }
}

bool buffer_has_handle(const struct shared *buffer)
{
    return buffer->kind == MEMORY_DEVICE || buffer->kind == MEMORY_HOST;
}

bool buffer_maps(const struct shared *buffer)
{
    if (buffer->kind != MEMORY_PLAIN)
        return true;
    ipccache_desc_info_t info;
    return getenv("FAULTS_XPMEM") &&
           ipccache_desc_info(&info, sizeof(info), &buffer->desc) == IPCCACHE_SUCCESS &&
           info.share == IPCCACHE_SHARE_MAP;
}

ipccache_status_t buffer_read(const struct shared *buffer)
{
    char bytes[SAMPLE];
    size_t offset = BUFFER_SIZE - SAMPLE;
    ipccache_status_t status = ipccache_read(bytes, &buffer->desc, offset, SAMPLE, IPCCACHE_SYNC);
    if (status == IPCCACHE_SUCCESS)
        expect_pattern(bytes, SAMPLE, buffer->seed, offset);
    return status;
}

/* Whatever failed, the process can now be an owner and a holder. */
static void expect_health(struct peer *partner)
{
    struct shared ours = share_kind(NULL, BLOCK, MEMORY_HOST);
    struct shared theirs = share(partner, BLOCK);
    touch(partner, &ours);
    touch(NULL, &theirs);
    expect_ok(share_revoke(NULL, &ours, PATIENCE_MS, NULL));
    expect_ok(share_revoke(partner, &theirs, PATIENCE_MS, NULL));
    expect_status(acquire_status(NULL, &theirs), IPCCACHE_ERR_STALE);
    share_free(NULL, &ours);
    share_free(partner, &theirs);
}

static void trim(void *unused)
{
    (void)unused;
    eventually(ipccache_trim() == IPCCACHE_SUCCESS && stats().mappings == 0);
    if (kit_has(CAP_DOUBLE)) {
        expect_zero(DRIVER(count)(DOUBLE_MAPPINGS));
        expect_zero(DRIVER(count)(DOUBLE_IMPORTS));
    }
}

void round_play(struct ledger *ledger, scenario *play, enum memory_kind kind)
{
    /* An owner's directory, socket and liveness page, the service thread's three, and the witness.
     */
    enum {
        LIBRARY_FDS = 7,
        FENCE_THREAD_FDS = 2
    };
    /* The real ROCr listens on a socket from its first handle in dma-buf mode. */
    unsigned rocr_fds = kit->backend == IPCCACHE_BACKEND_HSA && !kit_has(CAP_UNIQUE_HANDLES);
    unsigned fds = rocr_fds + (play == play_fences ? FENCE_THREAD_FDS : 0) + count_fds("");
    size_t available = kit_has(CAP_DOUBLE) ? memory_available() : 0;
    struct peer *partner = peer_start();
    expect_ok(ipccache_set_log(note_log, NULL));
    fault_arm(ledger);
    play(partner, kind);
    fault_disarm();

    expect_health(partner);
    trim(NULL);
    peer_run(partner, trim);
    peer_exit(partner);
    expect_ok(ipccache_reclaim(PATIENCE_MS));
    if (kind == MEMORY_POOL && play != play_holder && kit->pool_destroy)
        expect_zero(kit->pool_destroy());
    eventually(count_fds("") - count_fds("/dev/xpmem") <=
               fds + LIBRARY_FDS + count_double_sockets());
    eventually(count_maps(".live") == 1 && count_maps("/SYSV") <= 1);
    /* A helper context takes memory for some seconds, and so does HIP's canary for good. */
    if (kit_has(CAP_DOUBLE) && DRIVER(count)(DOUBLE_CONTEXTS) == 0)
        eventually(memory_available() + (kit_has(CAP_HIP) ? BLOCK : 0) >= available);
}
