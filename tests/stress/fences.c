/* Ranks signal and replace their fences, and wait for each other's, while they are stopped and
 * killed. No wait may hang, none may end before its data is there, and no fence may break unasked.
 *
 * A rank waits only for lower ones, since a free or a close in it waits for all of its streams. */
#include "model.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    WAITERS = 2, /* threads of a rank */
    MOST_SIGNALS = 48,
    POSTERS = 64,
    LEAST_KILLS = 4,
    WAITS_BETWEEN_KILLS = 10,
    CURRENT = IPCCACHE_CURRENT_DEVICE
};

/* A fence, and its cells. Before it signals a value, its rank writes the serial to that cell. */
struct poster {
    ipccache_desc_t fence, cells;
    uint64_t serial;
    unsigned life;
};

struct board {
    struct post {
        struct poster posters[POSTERS];
        _Atomic uint64_t posted, closing; /* the last serial of each */
        atomic_uint life, dying;
        _Atomic uint64_t waits[WAITERS];
    } ranks[RANKS];
    atomic_bool over;
    _Atomic uint64_t results[STATUSES];
};

struct player {
    struct board *board;
    unsigned rank;
    uint64_t random;
    void *stream;   /* NULL if the CPU does it all */
    uint64_t *word; /* where that can copy to and from */
};

static struct board *board_map(void)
{
    int fd = open(scratch_path("board").text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    expect_zero(ftruncate(fd, sizeof(struct board)));
    void *board = mmap(NULL, sizeof(struct board), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    expect(board != MAP_FAILED);
    close(fd);
    return board;
}

static void *player_alloc(const struct player *player)
{
    return memory_alloc(BLOCK, player->stream ? MEMORY_DEVICE : MEMORY_HOST);
}

static void player_copy(const struct player *player, uint64_t *dst, const uint64_t *src)
{
    if (player->stream)
        expect_zero(kit->copy_async(dst, src, sizeof(*dst), player->stream));
    else
        __atomic_store_n(dst, __atomic_load_n(src, __ATOMIC_RELAXED), __ATOMIC_RELAXED);
}

/* Once the stream is idle, copies to or from the player's word. */
static void player_copy_now(const struct player *player, uint64_t *dst, const uint64_t *src)
{
    if (player->stream)
        expect_zero(kit->stream_sync(player->stream));
    player_copy(player, dst, src);
    if (player->stream)
        expect_zero(kit->stream_sync(player->stream));
}

static void signal_one_fence(struct player *player, uint64_t *cells)
{
    struct post *post = &player->board->ranks[player->rank];
    struct poster poster = {.serial = post->posted + 1, .life = post->life};
    ipccache_fence_t *fence = NULL;
    player_copy_now(player, player->word, &poster.serial);
    expect_ok(ipccache_fence_create(&fence, &poster.fence));
    expect_ok(ipc_handle_export(&poster.cells, cells, BLOCK));
    post->posters[poster.serial % POSTERS] = poster;
    post->posted = poster.serial;

    for (uint64_t value = 1, last = random_below(&player->random, MOST_SIGNALS); value <= last;
         value++) {
        if (random_below(&player->random, 3) == 0)
            sleep_ms(1);
        if (player->stream && random_below(&player->random, 8) == 0)
            expect_zero(kit->launch_spin(player->stream, 1));
        player_copy(player, &cells[value], player->word);
        expect_ok(ipccache_fence_signal(fence, value, CURRENT,
                                        player->stream ? player->stream : IPCCACHE_SYNC));
    }
    post->closing = poster.serial;
    expect_ok(ipccache_fence_close(fence));
}

static void expect_cause(const struct post *post, const struct poster *poster,
                         ipccache_status_t status)
{
    bool closed = status == IPCCACHE_ERR_STALE && post->closing >= poster->serial;
    if (status != IPCCACHE_SUCCESS && !closed && post->dying < poster->life)
        fail_test("its signaller lives, and has not closed it: %s", ipccache_last_error());
}

static ipccache_status_t wait_once(struct player *player, ipccache_fence_t *fence,
                                   const struct poster *poster, const uint64_t *cells)
{
    uint64_t before = 0;
    uint64_t after = 0;
    uint64_t found = 0;
    expect_ok(ipccache_fence_query(fence, &before, NULL));
    uint64_t value = before + 1 + random_below(&player->random, 4);
    ipccache_status_t status =
        player->stream && random_below(&player->random, 4) != 0
            ? ipccache_fence_wait_async(fence, value, CURRENT, player->stream)
            : ipccache_fence_wait(fence, value, PATIENCE_MS);
    if (status != IPCCACHE_SUCCESS)
        return status;
    player_copy(player, player->word, &cells[value]);
    player_copy_now(player, &found, player->word);

    status = ipccache_fence_wait(fence, value, 0);
    expect(status != IPCCACHE_ERR_TIMEOUT);
    expect(status != IPCCACHE_SUCCESS || found >= poster->serial);
    expect_ok(ipccache_fence_query(fence, &after, NULL));
    expect_range(after, before, MOST_SIGNALS);
    return status;
}

static void wait_for_one_fence(struct player *player, _Atomic uint64_t *waits)
{
    const struct post *post = &player->board->ranks[random_below(&player->random, player->rank)];
    uint64_t serial = post->posted;
    struct poster poster = post->posters[serial % POSTERS];
    atomic_thread_fence(memory_order_acquire);
    if (serial == 0 || post->posted - serial > POSTERS / 2 || post->dying >= poster.life) {
        sleep_ms(1);
        return;
    }
    ipccache_ref_t ref = {0};
    ipccache_fence_t *fence = NULL;
    ipccache_status_t status = ipc_handle_acquire(&ref, &poster.cells, CURRENT);
    if (status == IPCCACHE_SUCCESS)
        status = ipccache_fence_open(&fence, &poster.fence);
    for (; status == IPCCACHE_SUCCESS && random_below(&player->random, 8) != 0; ++*waits) {
        status = wait_once(player, fence, &poster, ref.ptr);
        player->board->results[status]++;
    }
    expect_cause(post, &poster, status);
    /* The fence is closed under a wait that only its break can end. */
    if (status == IPCCACHE_SUCCESS && player->stream && random_below(&player->random, 4) == 0)
        expect_cause(post, &poster,
                     ipccache_fence_wait_async(fence, MOST_SIGNALS, CURRENT, player->stream));
    if (fence)
        expect_ok(ipccache_fence_close(fence));
    if (ref.ptr)
        expect_ok(ipc_handle_release(&ref));
    if (random_below(&player->random, 16) == 0)
        expect_ok(ipccache_trim());
}

struct team {
    uint64_t seed;
    unsigned rank;
    atomic_uint started;
};

static void play(void *arg)
{
    struct team *team = arg;
    unsigned index = team->started++;
    struct player player = {board_map(), team->rank, team->seed + index, NULL, NULL};
    if (kit_has(CAP_STREAMS | CAP_KERNELS | CAP_COUNTERS))
        expect_zero(kit->stream_create(&player.stream));
    player.word = player_alloc(&player);
    uint64_t *cells = index == 0 ? player_alloc(&player) : NULL;
    static const uint64_t zero;
    for (unsigned i = 0; cells && i < MOST_SIGNALS; i++)
        player_copy_now(&player, &cells[i], &zero);
    while (!player.board->over) {
        if (cells)
            signal_one_fence(&player, cells);
        else
            wait_for_one_fence(&player, &player.board->ranks[team->rank].waits[index - 1]);
    }
    if (player.stream) {
        expect_zero(kit->stream_sync(player.stream));
        expect_zero(kit->stream_destroy(player.stream));
    }
    munmap(player.board, sizeof(*player.board));
}

static void play_rank(void *arg)
{
    struct team *team = arg;
    /* The kits load their kernels with the first stream, and not safely beside other threads. */
    void *first = NULL;
    if (kit_has(CAP_STREAMS)) {
        expect_zero(kit->stream_create(&first));
        expect_zero(kit->stream_destroy(first));
    }
    threads_run(team->rank > 0 ? 1 + WAITERS : 1, play, team);
}

static void expect_progress(const struct board *board)
{
    uint64_t goals[RANKS][WAITERS];
    for (unsigned rank = 1; rank < RANKS; rank++)
        for (unsigned i = 0; i < WAITERS; i++)
            goals[rank][i] = board->ranks[rank].waits[i] + (i == 0 ? WAITS_BETWEEN_KILLS : 0);
    for (unsigned rank = 1; rank < RANKS; rank++)
        for (unsigned i = 0; i < WAITERS; i++)
            eventually(board->ranks[rank].waits[i] > goals[rank][i]);
}

TEST(fences_keep_their_order_and_survive_kills, .seconds = WEEK_SECONDS)
{
    if (is_left_out("fences"))
        skip_test("STRESS_WITHOUT says so");
    uint64_t random = option("STRESS_SEED", 1);
    uint64_t kills = option("STRESS_KILLS", LEAST_KILLS);
    struct board *board = board_map();
    struct peer *peers[RANKS] = {0};
    struct team teams[RANKS];
    for (uint64_t round = 0;; round++) {
        for (unsigned rank = 0; rank < RANKS; rank++) {
            if (peers[rank])
                continue;
            board->ranks[rank].life++;
            teams[rank] = (struct team){.rank = rank, .seed = random_next(&random)};
            peers[rank] = peer_start(.env = {"IPCCACHE_TIMEOUT=30s"});
            peer_begin(peers[rank], play_rank, &teams[rank]);
        }
        expect_progress(board);
        if (round == kills)
            break;
        /* While it is stopped, its waiters come to be waiting. */
        unsigned victim = random_below(&random, RANKS);
        if (random_below(&random, 2) == 0) {
            peer_stop(peers[victim]);
            sleep_ms(1 + random_below(&random, 10));
        }
        board->ranks[victim].dying = board->ranks[victim].life;
        peer_kill(peers[victim]);
        peers[victim] = NULL;
    }
    board->over = true;
    for (unsigned rank = 0; rank < RANKS; rank++)
        peer_finish(peers[rank]);
    fprintf(stderr,
            "%" PRIu64 " kills; of the waits %" PRIu64 " were met, %" PRIu64
            " ended at a close and %" PRIu64 " at a death\n",
            kills, (uint64_t)board->results[IPCCACHE_SUCCESS],
            (uint64_t)board->results[IPCCACHE_ERR_STALE],
            (uint64_t)board->results[IPCCACHE_ERR_UNREACHABLE]);
    expect(board->results[IPCCACHE_SUCCESS] > 0);
    munmap(board, sizeof(*board));
}
