/* Many processes, and the refusal past each stated limit. */
#include "harness/test.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    RANKS = 64,
    MOST_EXPORTS = 1 << 20
};

struct everyone {
    size_t count;
    struct shared buffers[RANKS];
};

static void read_everyone(void *arg)
{
    struct everyone *everyone = arg;
    for (size_t i = 0; i < everyone->count; i++)
        touch(NULL, &everyone->buffers[i]);
    expect_eq(stats().mappings, everyone->count - 1);
    expect_zero(stats().mappings_untracked);
}

static void revoke_mine(void *arg)
{
    expect_ok(ipccache_revoke(((struct shared *)arg)->ptr, 0, PATIENCE_MS));
}

static void exchange_all_to_all(size_t count)
{
    static struct everyone everyone[RANKS];
    struct peer *ranks[RANKS];
    for (size_t i = 0; i < count; i++)
        ranks[i] = peer_start();
    everyone[0].count = count;
    for (size_t i = 0; i < count; i++)
        everyone[0].buffers[i] = share(ranks[i], BLOCK);
    for (size_t i = count; i-- > 0;) {
        everyone[i] = everyone[0];
        peer_begin(ranks[i], read_everyone, &everyone[i]);
    }
    for (size_t i = 0; i < count; i++)
        peer_finish(ranks[i]);
    for (size_t i = 0; i < count; i++)
        peer_begin(ranks[i], revoke_mine, &everyone[i].buffers[i]);
    for (size_t i = 0; i < count; i++)
        peer_finish(ranks[i]);
    for (size_t i = 0; i < count; i++)
        expect_zero(stats_of(ranks[i]).mappings);
}

/* Host memory asks the most of the link. A process is slow to start on a GPU. */
TEST(sixty_four_processes_share_all_to_all_with_1024_fds, .in.max_fds = 1024, .alone = true)
{
    exchange_all_to_all(kit_has(CAP_HOST) ? RANKS : test_rounds(4, RANKS));
}

static int hoard[256];

static void use_up_fds(void *arg)
{
    int *count = arg;
    do
        hoard[*count] = open("/dev/null", O_RDONLY | O_CLOEXEC);
    while (hoard[(*count)++] < 256 - 64);
}

static void free_fds(void *arg)
{
    for (int i = 0; i < *(int *)arg; i++)
        expect_zero(close(hoard[i]));
}

TEST(an_owner_with_no_room_for_another_holder_refuses_before_the_timeout, .needs = CAP_HOST,
     .in.env = {"IPCCACHE_TIMEOUT=inf"})
{
    struct peer *owner = peer_start(.max_fds = 256);
    struct shared buffer = share(owner, BLOCK);
    int count = 0;
    peer_call(owner, use_up_fds, &count);
    expect_status(acquire_status(NULL, &buffer), IPCCACHE_ERR_NO_RESOURCES);
    expect_error("raise its ulimit -n");
    char error[ERROR_SIZE];
    expect_status(share_revoke(owner, &buffer, 0, error), IPCCACHE_ERR_NO_RESOURCES);
    expect_text(error, "ulimit -n");

    peer_call(owner, free_fds, &count);
    expect_ok(share_revoke(owner, &buffer, PATIENCE_MS, NULL));
    share_again(owner, &buffer);
    touch(NULL, &buffer);
}

TEST(the_export_past_the_limit_is_refused_and_works_after_a_revoke, .needs = CAP_HOST)
{
    if (!test_rounds(false, true))
        skip_test("it takes 1 GiB; set CONFORMANCE_FULL=1");
    static char bytes[MOST_EXPORTS + 1];
    ipccache_desc_t desc;
    for (size_t i = 0; i < MOST_EXPORTS; i++)
        expect_ok(ipc_handle_export(&desc, &bytes[i], 1));
    expect_status(ipc_handle_export(&desc, &bytes[MOST_EXPORTS], 1), IPCCACHE_ERR_NO_RESOURCES);
    expect_error("limit of 1048576 exports");
    expect_ok(ipccache_revoke(bytes, 1, PATIENCE_MS));
    expect_ok(ipc_handle_export(&desc, &bytes[MOST_EXPORTS], 1));
    expect_ok(ipccache_revoke(bytes, sizeof(bytes), PATIENCE_MS));
}
