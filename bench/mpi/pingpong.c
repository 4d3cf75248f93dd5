/* Times a ping-pong between two ranks, and prints one JSON object. compare.py compares its routes:
 * "descriptor" is the MPI example's exchange, and "mpi" hands the buffers to MPI itself. */
#include "buffers.h"
#include "exchange.h"

#include <ipccache.h>

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    SMALLEST_BYTES = 4 << 10,
    LARGEST_BYTES = 64 << 20,
    WARM_UP_TRIPS = 5
};

static int rank;
static bool by_descriptor;

static void pass(int sender, const struct message *message)
{
    bool sending = rank == sender;
    int size = (int)message->size;
    if (by_descriptor)
        exchange(MPI_COMM_WORLD, message, sending, message, !sending);
    else if (sending)
        MPI_Send(message->buffer, size, MPI_BYTE, message->peer, 0, MPI_COMM_WORLD);
    else
        MPI_Recv(message->buffer, size, MPI_BYTE, message->peer, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
}

static int compare(const void *a, const void *b)
{
    double left = *(const double *)a;
    double right = *(const double *)b;
    return (left > right) - (left < right);
}

/* Half the median round trip. */
static double time_message_us(size_t size, int trips)
{
    size_t words = size / sizeof(uint32_t);
    struct message out = {1 - rank, buffer_alloc(words), size};
    struct message in = {1 - rank, buffer_alloc(words), size};
    double *seconds = calloc((size_t)trips, sizeof(*seconds));
    require(seconds != NULL, "out of memory");
    buffer_fill(out.buffer, words, rank);
    for (int trip = -WARM_UP_TRIPS; trip < trips; trip++) {
        if (trip == 0) /* The check must see what the timed messages brought. */
            buffer_fill(in.buffer, words, -1);
        double start = MPI_Wtime();
        pass(0, rank == 0 ? &out : &in);
        pass(1, rank == 1 ? &out : &in);
        if (trip >= 0)
            seconds[trip] = MPI_Wtime() - start;
    }
    buffer_check(in.buffer, words, 1 - rank);
    qsort(seconds, (size_t)trips, sizeof(*seconds), compare);
    double median = seconds[trips / 2];
    free(seconds);

    /* A background close of this size's buffers would be timed with the next size. */
    require(ipccache_trim() == IPCCACHE_SUCCESS, ipccache_last_error());
    MPI_Barrier(MPI_COMM_WORLD);
    buffer_free(out.buffer);
    buffer_free(in.buffer);
    return median / 2 * 1e6;
}

int main(int argc, char **argv)
{
    const char *memory = buffers_start(); /* First: a CUDA-aware MPI looks for the context. */
    int ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    long trips = argc == 3 ? strtol(argv[2], NULL, 10) : 0;
    by_descriptor = argc == 3 && strcmp(argv[1], "descriptor") == 0;
    require(ranks == 2 && trips > 0 && trips <= 1000000 &&
                (by_descriptor || strcmp(argv[1], "mpi") == 0),
            "usage: mpirun -n 2 pingpong descriptor|mpi ROUND_TRIPS");

    if (rank == 0)
        printf("{\"memory\": \"%s\", \"message_us\": {", memory);
    for (size_t size = SMALLEST_BYTES; size <= LARGEST_BYTES; size *= 4) {
        double micros = time_message_us(size, (int)trips);
        if (rank == 0)
            printf("\"%zu\": %.2f%s", size, micros, size < LARGEST_BYTES ? ", " : "}");
    }
    require(exchange_counts.plain == 0, "some messages did not go by descriptor");
    ipccache_stats_t stats;
    require(ipccache_stats(&stats, sizeof(stats)) == IPCCACHE_SUCCESS, ipccache_last_error());
    if (rank == 0)
        printf(", \"read\": %lu, \"opens\": %lu}\n", exchange_counts.by_descriptor,
               (unsigned long)stats.driver_opens);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
