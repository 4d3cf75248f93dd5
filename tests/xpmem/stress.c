/* Holders race through random calls while the owner revokes its memory and replaces the pages. It
 * is apart from tests/stress, whose writes the double would lose and whose kills raise SIGBUS. */
#include "common.h"

#include <stdatomic.h>
#include <stdlib.h>

enum {
    HOLDERS = 2,
    THREADS = 3,
    BUFFERS = 6,
    RANGES = 3, /* of a buffer, which overlap: one exported directly, and two from a region */
    RANGE_STEP = 1000,
    RANGE_SIZE = 3 * SAMPLE,
    CALLS_BETWEEN_REVOKES = 40
};

struct board {
    atomic_ulong calls;
    atomic_uint revoking; /* how many of the buffers, from the first */
};

struct round {
    struct shared board;
    unsigned seeds[BUFFERS];
    ipccache_desc_t descs[BUFFERS][RANGES];
};

static ipccache_status_t use_range(const struct round *round, size_t buffer, size_t range, int how)
{
    const ipccache_desc_t *desc = &round->descs[buffer][range];
    unsigned char bytes[SAMPLE];
    ipccache_ref_t ref;
    ipccache_status_t status = how == 0   ? ipccache_read(bytes, desc, 0, SAMPLE, IPCCACHE_SYNC)
                               : how == 1 ? ipc_handle_try_acquire(&ref, desc, 0)
                                          : ipc_handle_acquire(&ref, desc, 0);
    if (status == IPCCACHE_ERR_AGAIN)
        return ipc_handle_cancel_acquire(desc, 0);
    if (status != IPCCACHE_SUCCESS)
        return status;
    expect_pattern(how == 0 ? bytes : ref.ptr, SAMPLE, round->seeds[buffer], range * RANGE_STEP);
    return how == 0 ? status : ipc_handle_release(&ref);
}

static void race(void *arg)
{
    static atomic_uint threads;
    const struct round *round = arg;
    unsigned random = ++threads;
    ipccache_ref_t ref;
    expect_ok(ipc_handle_acquire(&ref, &round->board.desc, 0));
    for (struct board *board = ref.ptr; board->revoking < BUFFERS; board->calls++) {
        size_t buffer = (size_t)rand_r(&random) % BUFFERS;
        size_t range = (size_t)rand_r(&random) % RANGES;
        ipccache_status_t status = use_range(round, buffer, range, rand_r(&random) % 4);
        if (status != IPCCACHE_ERR_STALE || buffer >= board->revoking)
            expect_ok(status);
        if (rand_r(&random) % 32 == 0)
            expect_ok(ipccache_trim());
    }
    expect_ok(ipc_handle_release(&ref));
}

static void race_in_threads(void *round)
{
    threads_run(THREADS, race, round);
}

static ipccache_region_t *offer(ipccache_desc_t descs[RANGES], const struct shared *pages)
{
    ipccache_region_t *region;
    expect_ok(ipc_handle_export(&descs[0], pages->ptr, RANGE_SIZE));
    expect_ok(ipccache_register(&region, pages->ptr, pages->size));
    for (size_t range = 1; range < RANGES; range++)
        expect_ok(ipc_handle_export_region(&descs[range], region,
                                           (char *)pages->ptr + range * RANGE_STEP, RANGE_SIZE));
    return region;
}

TEST(racing_holders_never_see_pages_that_were_replaced_after_a_revoke)
{
    static struct round rounds[HOLDERS];
    struct peer *holders[HOLDERS] = {peer_start(), peer_start()};
    struct shared pages[BUFFERS];
    ipccache_region_t *regions[BUFFERS];
    for (size_t i = 0; i < BUFFERS; i++)
        pages[i] = pages_of(NULL, 8 * PAGE);
    rounds->board = share_kind(NULL, sizeof(struct board), MEMORY_HOST);
    struct board *board = rounds->board.ptr;

    for (unsigned long left = test_rounds(10, 1000); left > 0; left--) {
        *board = (struct board){0};
        for (size_t i = 0; i < BUFFERS; i++) {
            rounds->seeds[i] = pages[i].seed;
            regions[i] = offer(rounds->descs[i], &pages[i]);
        }
        for (size_t i = 0; i < HOLDERS; i++) {
            rounds[i] = rounds[0];
            peer_begin(holders[i], race_in_threads, &rounds[i]);
        }
        for (size_t i = 0; i < BUFFERS; i++) {
            unsigned long calls = board->calls;
            eventually(board->calls >= calls + CALLS_BETWEEN_REVOKES);
            board->revoking++;
            revoke_plain(NULL, &pages[i]);
            expect_ok(ipccache_deregister(regions[i]));
            pages_replace(&pages[i]);
        }
        for (size_t i = 0; i < HOLDERS; i++)
            peer_finish(holders[i]);
    }
    for (size_t i = 0; i < HOLDERS; i++)
        expect_range(stats_of(holders[i]).mappings, 0, 1); /* the board */
}
