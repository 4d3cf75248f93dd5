/* A rendezvous protocol, as an MPI library would have it:
 *
 *     sender                              receiver
 *     ipc_handle_export   -- OFFER -->    ipccache_read, straight into its own buffer
 *                         <- ANSWER --    whether that worked
 *     if it did not:      -- DATA --->    a plain message, staged through host memory
 *
 * There is nothing to set up or tear down, and no table of peers or of mappings. Nobody has to know
 * beforehand who can reach whom: another node or container, or a GPU with no path, fails the read
 * (IPCCACHE_LOG=info says why).
 *
 * The sender may free its buffer once it has the answer; the library notices and unmaps it. */
#include "exchange.h"

#include <ipccache.h>

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    TAG_OFFER,
    TAG_ANSWER,
    TAG_DATA
};

/* One message's state, at either end. */
struct transfer {
    ipccache_desc_t offer;
    int was_read;
    void *staging;
    MPI_Request control, data;
};

struct exchange_counts exchange_counts;

void abort_job(const char *why)
{
    fprintf(stderr, "error: %s\n", why);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    exit(EXIT_FAILURE);
}

static void copy(void *dst, const void *src, size_t size)
{
    require(ipccache_copy(dst, src, size, IPCCACHE_SYNC) == IPCCACHE_SUCCESS,
            ipccache_last_error());
}

static void *allocate_staging(size_t size)
{
    require(size <= INT_MAX, "the message is too long");
    void *staging = malloc(size ? size : 1);
    require(staging != NULL, "out of memory");
    return staging;
}

/* Exporting for every message is right: a repeat is a lookup, and a descriptor that was kept would
 * go stale when the program frees its buffer. Memory that cannot be shared gets an empty offer. */
static void offer(MPI_Comm comm, const struct message *message, struct transfer *transfer)
{
    size_t length = 0;
    if (ipc_handle_export(&transfer->offer, message->buffer, message->size) == IPCCACHE_SUCCESS)
        length = ipccache_desc_size(&transfer->offer);
    MPI_Isend(&transfer->offer, (int)length, MPI_BYTE, message->peer, TAG_OFFER, comm,
              &transfer->control);
}

/* The first read of an allocation maps it, and later ones find it mapped. A progress engine would
 * pass a stream instead of IPCCACHE_SYNC, and answer when an event on that stream has completed. */
static void answer(MPI_Comm comm, const struct message *message, struct transfer *transfer)
{
    MPI_Recv(&transfer->offer, sizeof(transfer->offer), MPI_BYTE, message->peer, TAG_OFFER, comm,
             MPI_STATUS_IGNORE);
    transfer->was_read = ipccache_desc_size(&transfer->offer) > 0 &&
                         ipccache_read(message->buffer, &transfer->offer, 0, message->size,
                                       IPCCACHE_SYNC) == IPCCACHE_SUCCESS;
    MPI_Isend(&transfer->was_read, 1, MPI_INT, message->peer, TAG_ANSWER, comm, &transfer->control);
}

static void finish_send(MPI_Comm comm, const struct message *message, struct transfer *transfer)
{
    MPI_Recv(&transfer->was_read, 1, MPI_INT, message->peer, TAG_ANSWER, comm, MPI_STATUS_IGNORE);
    if (transfer->was_read)
        return;
    transfer->staging = allocate_staging(message->size);
    copy(transfer->staging, message->buffer, message->size);
    MPI_Isend(transfer->staging, (int)message->size, MPI_BYTE, message->peer, TAG_DATA, comm,
              &transfer->data);
}

static void finish_receive(MPI_Comm comm, const struct message *message, struct transfer *transfer)
{
    if (transfer->was_read) {
        exchange_counts.by_descriptor++;
        return;
    }
    transfer->staging = allocate_staging(message->size);
    MPI_Recv(transfer->staging, (int)message->size, MPI_BYTE, message->peer, TAG_DATA, comm,
             MPI_STATUS_IGNORE);
    copy(message->buffer, transfer->staging, message->size);
    exchange_counts.plain++;
}

/* A step waits only for what other ranks send in the step before, so no pattern can deadlock. */
void exchange(MPI_Comm comm, const struct message *sends, int send_count,
              const struct message *receives, int receive_count)
{
    int count = send_count + receive_count;
    if (count == 0)
        return;
    struct transfer *transfers = calloc((size_t)count, sizeof(*transfers));
    require(transfers != NULL, "out of memory");
    for (int i = 0; i < count; i++)
        transfers[i].data = MPI_REQUEST_NULL;

    for (int i = 0; i < send_count; i++)
        offer(comm, &sends[i], &transfers[i]);
    for (int i = 0; i < receive_count; i++)
        answer(comm, &receives[i], &transfers[send_count + i]);
    for (int i = 0; i < send_count; i++)
        finish_send(comm, &sends[i], &transfers[i]);
    for (int i = 0; i < receive_count; i++)
        finish_receive(comm, &receives[i], &transfers[send_count + i]);

    // NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it loses track of requests in loops
    for (int i = 0; i < count; i++) {
        MPI_Wait(&transfers[i].control, MPI_STATUS_IGNORE);
        MPI_Wait(&transfers[i].data, MPI_STATUS_IGNORE);
        free(transfers[i].staging);
    }
    free(transfers);
}
// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)
