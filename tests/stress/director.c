/* The test itself. It starts the ranks' processes, has them race step by step, stops and kills them
 * meanwhile, and has them audited after each step. It makes no call to the library. */
#include "rank.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    QUICK_OPERATIONS = 20000,
    QUICK_KILLS = 3,
    STORM_PERCENT = 50,
    LONG_OPERATIONS = 100000, /* from here on the end waits for threads, which takes seconds */
    LEAST_STEPS = 8,
    MOST_STEP_CALLS = 12000,
    STEPS_KEPT = 8,
    AFTERMATH_MS = 1000,
    HANG_MS = 3 * PATIENCE_MS / 2, /* a rank's own timeout comes first, with a better report */
    EVERYONE = (1 << RANKS) - 1
};

static struct {
    struct model *model;
    uint64_t seed, random, storm_percent;
    uint64_t steps, kills, stops, follows;
    struct peer *peers[RANKS];
    struct order orders[RANKS];
    unsigned alive, busy; /* a bit for each rank */
    struct path events[STEPS_KEPT];
    unsigned event_count;
} run;

#define note(...) (run.events[run.event_count++ % STEPS_KEPT] = path_of(__VA_ARGS__))
#define draw(bound) random_below(&run.random, bound)
// NOLINTBEGIN(bugprone-macro-parentheses): a declarator
#define EACH_RANK(rank, set)                                                                       \
    for (unsigned rank = 0; (rank) < RANKS; (rank)++)                                              \
        if ((set) >> (rank)&1)
// NOLINTEND(bugprone-macro-parentheses)

/* Empty while it runs. */
static struct path end_of(unsigned rank)
{
    siginfo_t info = {0};
    pid_t pid = run.model->ranks[rank].pid;
    expect_zero(waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT));
    if (info.si_pid == 0)
        return (struct path){{0}};
    return path_of("has ended with %s %d", info.si_code == CLD_EXITED ? "status" : "signal",
                   info.si_status);
}

static _Noreturn void give_up(unsigned rank, const char *why)
{
    /* One death makes the others fail too, and the first may be the slowest to leave its driver. */
    sleep_ms(AFTERMATH_MS);
    EACH_RANK(other, run.alive)
    {
        struct path end = end_of(other);
        fprintf(stderr, "rank %u %s\n", other, *end.text ? end.text : "lives");
    }
    for (unsigned i = run.event_count < STEPS_KEPT ? 0 : run.event_count - STEPS_KEPT;
         i < run.event_count; i++)
        fprintf(stderr, "%s\n", run.events[i % STEPS_KEPT].text);
    model_print_traces(run.model);
    fail_test("seed %" PRIu64 ", step %" PRIu64 ": rank %u %s", run.seed, run.steps, rank, why);
}

static void expect_running(unsigned rank)
{
    struct path end = end_of(rank);
    if (*end.text)
        give_up(rank, end.text);
}

static void send_order(unsigned ranks, peer_fn *fn, struct order order)
{
    EACH_RANK(rank, ranks & run.alive)
    {
        run.orders[rank] = order;
        run.orders[rank].rank = rank;
        peer_begin(run.peers[rank], fn, &run.orders[rank]);
    }
    run.busy |= ranks & run.alive;
}

/* Until every order is carried out, or the ranks have made `calls` in all. */
static void await(uint64_t calls)
{
    uint64_t made = 0;
    uint64_t since = now_ms();
    while (run.busy && made < calls) {
        unsigned rank = (unsigned)__builtin_ctz(run.busy);
        if (peer_answers_within(run.peers[rank], calls == UINT64_MAX ? 100 : 1)) {
            if (!peer_try_finish(run.peers[rank]))
                eventually((expect_running(rank), false));
            run.busy &= ~(1U << rank);
        }
        EACH_RANK(other, run.alive)
        expect_running(other);
        uint64_t before = made;
        made = model_calls(run.model, 0, WORKERS);
        since = made == before ? since : now_ms();
        if (now_ms() - since > HANG_MS)
            give_up(rank, "hangs");
    }
}

static void have(unsigned ranks, peer_fn *fn, unsigned buffer)
{
    send_order(ranks, fn, (struct order){.buffer = buffer});
    await(UINT64_MAX);
}

static void fill_ranks(void)
{
    unsigned vacant = EVERYONE & ~run.alive;
    EACH_RANK(index, vacant)
    {
        struct rank *rank = &run.model->ranks[index];
        run.peers[index] =
            peer_start(.env = {"IPCCACHE_TIMEOUT=30s", "IPCCACHE_IDLE_TIMEOUT=10ms"});
        rank->pid = peer_pid(run.peers[index]);
        rank->life++;
        rank->rude = draw(3) == 0 && !is_left_out("rude");
        rank->loose = false;
    }
    run.alive = EVERYONE;
    have(vacant, rank_begin, 0);
}

static void kill_rank(unsigned rank)
{
    note("rank %u is killed", rank);
    expect_running(rank);
    run.model->ranks[rank].dying = run.model->ranks[rank].life;
    peer_kill(run.peers[rank]);
    model_vacate(run.model, rank);
    run.alive &= ~(1U << rank);
    run.busy &= ~(1U << rank);
    run.kills++;
}

static void stop_rank(unsigned rank)
{
    note("rank %u is stopped", rank);
    expect_running(rank);
    peer_stop(run.peers[rank]);
    run.stops++;
}

static void audit(void)
{
    have(EVERYONE, rank_audit, 0);
    EACH_RANK(rank, EVERYONE)
    run.model->ranks[rank].dead = run.model->ranks[rank].dying;
    fill_ranks();
}

static void race(unsigned calls, bool kills)
{
    struct order order = {.seed = random_next(&run.random)};
    order.stormy_calls = (unsigned)(calls * run.storm_percent / 100 / WORKERS) + 1;
    order.calm_calls = (unsigned)(calls * (100 - run.storm_percent) / 100 / WORKERS);
    note("step %" PRIu64 " begins", run.steps);
    uint64_t start = model_calls(run.model, 0, WORKERS);
    send_order(EVERYONE, rank_burst, order);
    await(start + draw(order.stormy_calls * WORKERS));

    unsigned victim = draw(RANKS);
    unsigned sleeper = run.steps % 3 == 0 ? draw(RANKS) : RANKS;
    if (sleeper < RANKS) {
        stop_rank(sleeper);
        sleep_ms(1 + draw(10));
    }
    if (kills)
        kill_rank(victim);
    if (sleeper < RANKS && (run.alive >> sleeper & 1))
        peer_continue(run.peers[sleeper]);
    await(UINT64_MAX);
    audit();
}

/* One whose mapping shows nothing else, and is certainly tracked; BUFFERS if there is none. */
static unsigned find_followable(void)
{
    for (unsigned i = 0, first = draw(BUFFERS); i < BUFFERS; i++) {
        unsigned index = (first + i) % BUFFERS;
        const struct buffer *buffer = &run.model->buffers[index];
        if (buffer->visible && buffer->ending < buffer->offered && !is_dying(run.model, index) &&
            has_own_block(buffer))
            return index;
    }
    return BUFFERS;
}

/* Everyone maps one buffer; then it is revoked, freed or orphaned, and must be unmapped. */
static void follow(bool kills)
{
    unsigned buffer = find_followable();
    if (buffer == BUFFERS)
        return;
    unsigned owner = owner_of(buffer);
    unsigned holders = EVERYONE & ~(1U << owner);
    note("buffer %u is followed to its end", buffer);
    have(EVERYONE, rank_release_all, 0);
    have(holders, rank_map, buffer);
    stop_rank(owner);
    have(holders, rank_hit, buffer);
    peer_continue(run.peers[owner]);
    bool revokes = !kills && draw(2) == 0;
    if (kills)
        kill_rank(owner);
    else
        have(1U << owner, revokes ? rank_revoke : rank_free, buffer);
    have(holders, revokes ? rank_expect_unmapped : rank_await_unmapped, buffer);
    run.follows++;
    audit();
}

/* A run in which these never happened would have shown little. */
static void expect_variety(void)
{
    static const enum operation common[] = {
        OP_acquire,         OP_try_acquire, OP_open,   OP_release, OP_read,
        OP_write,           OP_free,        OP_revoke, OP_trim,    OP_release_async,
        OP_acquire_foreign, OP_deregister};
    for (size_t i = 0; i < COUNT_OF(common); i++)
        expect(model_results(run.model, common[i], IPCCACHE_SUCCESS) > 0);
    expect(model_results(run.model, OP_acquire, IPCCACHE_ERR_STALE) > 0);
}

TEST(random_operations_keep_every_promise, .seconds = WEEK_SECONDS)
{
    uint64_t operations = option("STRESS_OPERATIONS", QUICK_OPERATIONS);
    uint64_t kills = option("STRESS_KILLS", QUICK_KILLS);
    run.random = run.seed = option("STRESS_SEED", 1);
    run.storm_percent = option("STRESS_STORM", STORM_PERCENT);
    expect_range(run.storm_percent, 0, 100);
    fprintf(stderr, "seed %" PRIu64 "\n", run.seed);
    uint64_t step_calls = operations / (kills + LEAST_STEPS) + 1;
    run.model = model_map();
    fill_ranks();

    for (uint64_t made = 0; made < operations || run.kills < kills; run.steps++) {
        bool due = run.kills < kills && run.steps > 0 && run.kills * operations <= made * kills;
        bool follows = run.steps % 4 == 3;
        bool kills_later = due && follows && draw(2) == 0;
        race(step_calls < MOST_STEP_CALLS ? (unsigned)step_calls : MOST_STEP_CALLS,
             due && !kills_later);
        if (follows)
            follow(kills_later);
        made = model_calls(run.model, 0, WORKERS);
    }

    note("the end");
    have(EVERYONE, rank_release_all, 0);
    have(EVERYONE, rank_free_all, 0);
    have(EVERYONE, rank_expect_nothing_left, 0);
    if (operations >= LONG_OPERATIONS)
        have(EVERYONE, rank_expect_threads_gone, 0);
    model_print_results(run.model);
    fprintf(stderr,
            "%" PRIu64 " operations in %" PRIu64 " steps, %" PRIu64 " kills, %" PRIu64
            " stops, %" PRIu64 " buffers followed to their end\n",
            model_calls(run.model, 0, WORKERS), run.steps, run.kills, run.stops, run.follows);
    if (!getenv("STRESS_WITHOUT") &&
        operations * run.storm_percent >= (uint64_t)QUICK_OPERATIONS * STORM_PERCENT)
        expect_variety();
    model_unmap(run.model);
}
