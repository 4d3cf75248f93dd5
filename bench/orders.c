/* Hits on many handles, whatever order they were exported in, and the holder goes round them in. */
#include "bench.h"

#include <stdlib.h>

enum {
    TURNS = 5,
    THREADS = 16,
    OWNERS = 4,
    MOST_PEERS = 256
};

enum walk {
    FORWARDS, /* in the order of their first use */
    BACKWARDS,
    SHUFFLED
};

struct order {
    const char *name;
    size_t peers; /* for which the owner exports in turn, this holder being one; 0: at random */
    size_t owners;
    unsigned threads;
    enum walk walk;
};

static const struct order orders[] = {
    {"256 handles, exported in a row", 1, 1, 1, FORWARDS},
    {"exported in turn for 3 peers", 3, 1, 1, FORWARDS},
    {"for 8 peers", 8, 1, 1, FORWARDS},
    {"for 64 peers", 64, 1, 1, FORWARDS},
    {"for 144 peers", 144, 1, 1, FORWARDS}, /* the worst step for a golden-ratio hash */
    {"for 256 peers", MOST_PEERS, 1, 1, FORWARDS},
    {"for 256 peers at random", 0, 1, 1, FORWARDS},
    {"by 4 owners in turn", 1, OWNERS, 1, FORWARDS},
    {"used backwards", 1, 1, 1, BACKWARDS},
    {"used in a shuffled order", 1, 1, 1, SHUFFLED},
    {"for 256 peers, in each thread", MOST_PEERS, 1, THREADS, FORWARDS},
};
#define ORDER_COUNT (sizeof(orders) / sizeof(*orders))

static void rkeys_choose(rkey_t *rkeys, size_t count, const struct order *order,
                         const struct batch exported[OWNERS])
{
    for (size_t i = 0; i < count; i++) {
        size_t turn = i / order->owners;
        size_t at =
            order->peers ? turn * order->peers : turn * MOST_PEERS + (size_t)lrand48() % MOST_PEERS;
        rkeys[i] = exported[i % order->owners].rkeys[at];
    }
}

static void rkeys_reorder(rkey_t *rkeys, size_t count, enum walk walk)
{
    for (size_t i = 0; i < (walk == BACKWARDS ? count / 2 : count); i++) {
        size_t other = walk == BACKWARDS ? count - 1 - i : (size_t)lrand48() % (i + 1);
        rkey_t moved = rkeys[i];
        rkeys[i] = rkeys[other];
        rkeys[other] = moved;
    }
}

/* The timing threads are new, but take over the leases of the ones before. */
static double order_time(const struct order *order, const struct batch *chosen,
                         const struct batch exported[OWNERS])
{
    if (order->threads > system_cpus())
        return NAN;
    must(ipccache_trim());
    rkeys_choose(chosen->rkeys, chosen->count, order, exported);
    if (order->walk != FORWARDS) {
        (void)batch_time_cycle(chosen, 1, chosen->count, BATCH_TOGETHER);
        rkeys_reorder(chosen->rkeys, chosen->count, order->walk);
    }
    return batch_time_cycle(chosen, order->threads, chosen->count, BATCH_TOGETHER);
}

struct loan {
    const rkey_t *rkey;
    ipccache_ref_t ref;
};

static void loan_take(void *arg, unsigned thread)
{
    struct loan *loan = arg;
    (void)thread;
    subject_explicit.take(&loan->ref, loan->rkey);
}

/* A release by another thread leaves the lease counting by atomics. */
static double time_without_bias(const struct batch *batch)
{
    struct loan loan = {.rkey = batch->rkeys};
    timer_spread(loan_take, &loan, 1);
    subject_explicit.give_back(&loan.ref, loan.rkey);
    return batch_time_cycle(batch, 1, 1, BATCH_TOGETHER);
}

void bench_orders(void)
{
    struct child *owners[OWNERS];
    struct batch exported[OWNERS];
    size_t count = sized(256, OWNERS);
    size_t turns = sized(TURNS, 1);
    for (size_t i = 0; i < OWNERS; i++)
        owners[i] = child_start();
    for (size_t i = 0; i < OWNERS; i++)
        exported[i] =
            batch_new(owners[i], &subject_explicit, i ? count : count * MOST_PEERS, BATCH_SMALL);
    struct batch chosen = {.subject = &subject_explicit,
                           .count = count,
                           .rkeys = aligned_alloc(sizeof(rkey_t), count * sizeof(rkey_t))};
    if (!chosen.rkeys)
        die("out of memory");

    timer_round_ns /= 4; /* There are many more rounds here. */
    double ns[ORDER_COUNT][TURNS];
    double alone[TURNS];
    double unbiased[TURNS];
    for (size_t turn = 0; turn < turns; turn++) {
        must(ipccache_trim());
        alone[turn] = batch_time_cycle(exported, 1, 1, BATCH_TOGETHER);
        unbiased[turn] = time_without_bias(exported);
        for (size_t i = 0; i < ORDER_COUNT; i++)
            ns[i][turn] = order_time(&orders[i], &chosen, exported);
    }
    for (size_t i = 0; i < ORDER_COUNT; i++)
        report(orders[i].name, timer_median(ns[i], turns), "one handle", timer_median(alone, turns),
               TIMES_PEER, 1.3, .threads = orders[i].threads, .note = FEW_CPUS);
    report("one that another thread has released", timer_median(unbiased, turns), "one handle",
           timer_median(alone, turns), .threads = 1);

    batch_forget(&chosen);
    for (size_t i = 0; i < OWNERS; i++) {
        batch_free(&exported[i]);
        child_stop(owners[i]);
    }
}
