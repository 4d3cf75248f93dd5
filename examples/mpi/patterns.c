/* A ping-pong, a halo exchange and an all-to-all over exchange(), with every word checked.
 *
 *     mpirun -n 3 patterns */
#include "buffers.h"
#include "exchange.h"

#include <ipccache.h>

#include <stdio.h>
#include <stdlib.h>

enum {
    ROUNDS = 4,
    WORDS = 1 << 16, /* in a message */
    BYTES = WORDS * sizeof(uint32_t)
};

static int rank;
static int ranks;

/* Differs for every message of a pattern, so that an old or a misplaced one fails the check. */
static int seed(int round, int from, int part)
{
    return (round * ranks + from) * ranks + part;
}

/* Between ranks 0 and 1. Every round has a new buffer, often at the address of the last. */
static void ping_pong(void)
{
    for (int round = 0; rank < 2 && round < ROUNDS; round++) {
        struct message message = {1 - rank, buffer_alloc(WORDS), BYTES};
        for (int sender = 0; sender < 2; sender++) {
            if (rank == sender) {
                buffer_fill(message.buffer, WORDS, seed(round, sender, 0));
                exchange(MPI_COMM_WORLD, &message, 1, NULL, 0);
            } else {
                exchange(MPI_COMM_WORLD, NULL, 0, &message, 1);
                buffer_check(message.buffer, WORDS, seed(round, sender, 0));
            }
        }
        buffer_free(message.buffer);
    }
}

/* On a ring. A rank's rows are one allocation, so a neighbour maps it once for all rounds. */
static void halo_exchange(void)
{
    enum {
        ROWS = 8
    };
    int up = (rank + ranks - 1) % ranks;
    int down = (rank + 1) % ranks;
    uint32_t *upper_halo = buffer_alloc((ROWS + 2) * WORDS);
    uint32_t *top = upper_halo + WORDS;
    uint32_t *bottom = upper_halo + ROWS * WORDS;
    uint32_t *lower_halo = bottom + WORDS;
    struct message sends[] = {{up, top, BYTES}, {down, bottom, BYTES}};
    struct message receives[] = {{down, lower_halo, BYTES}, {up, upper_halo, BYTES}};
    for (int round = 0; round < ROUNDS; round++) {
        buffer_fill(top, WORDS, seed(round, rank, 0));
        buffer_fill(bottom, WORDS, seed(round, rank, 1));
        exchange(MPI_COMM_WORLD, sends, 2, receives, 2);
        buffer_check(lower_halo, WORDS, seed(round, down, 0));
        buffer_check(upper_halo, WORDS, seed(round, up, 1));
    }
    buffer_free(upper_halo);
}

/* A rank's block for itself needs no special case: its own descriptor gives its own memory. */
static void all_to_all(void)
{
    uint32_t *out = buffer_alloc((size_t)ranks * WORDS);
    uint32_t *in = buffer_alloc((size_t)ranks * WORDS);
    struct message *sends = calloc((size_t)ranks, sizeof(*sends));
    struct message *receives = calloc((size_t)ranks, sizeof(*receives));
    require(sends && receives, "out of memory");
    for (int peer = 0; peer < ranks; peer++) {
        sends[peer] = (struct message){peer, out + (size_t)peer * WORDS, BYTES};
        receives[peer] = (struct message){peer, in + (size_t)peer * WORDS, BYTES};
    }
    for (int round = 0; round < ROUNDS; round++) {
        for (int peer = 0; peer < ranks; peer++)
            buffer_fill(sends[peer].buffer, WORDS, seed(round, rank, peer));
        exchange(MPI_COMM_WORLD, sends, ranks, receives, ranks);
        for (int peer = 0; peer < ranks; peer++)
            buffer_check(receives[peer].buffer, WORDS, seed(round, peer, rank));
    }
    free(receives);
    free(sends);
    buffer_free(in);
    buffer_free(out);
}

static unsigned long mappings_made(void)
{
    ipccache_stats_t stats;
    require(ipccache_stats(&stats, sizeof(stats)) == IPCCACHE_SUCCESS, ipccache_last_error());
    return stats.driver_opens;
}

static void run(const char *name, void (*pattern)(void))
{
    unsigned long before = mappings_made();
    exchange_counts = (struct exchange_counts){0};
    pattern();
    unsigned long mine[] = {exchange_counts.by_descriptor, mappings_made() - before,
                            exchange_counts.plain};
    unsigned long all[3];
    MPI_Allreduce(mine, all, 3, MPI_UNSIGNED_LONG, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0)
        printf("%s is right: %lu messages by descriptor through %lu mappings, %lu plain\n", name,
               all[0], all[1], all[2]);
}

int main(int argc, char **argv)
{
    const char *memory = buffers_start();
    int provided; /* The library has threads of its own, which never call MPI. */
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    require(ranks >= 2, "this needs at least 2 ranks");
    if (rank == 0)
        printf("%d ranks, on %s memory\n", ranks, memory);
    run("ping-pong", ping_pong);
    run("halo exchange", halo_exchange);
    run("all-to-all", all_to_all);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
