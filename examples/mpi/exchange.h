/* Moves buffers between MPI ranks by descriptor. The MPI underneath need know nothing of GPUs. */
#ifndef EXCHANGE_H
#define EXCHANGE_H

#include <mpi.h>
#include <stddef.h>

struct message {
    int peer;
    void *buffer; /* device or host memory, on which all work has finished */
    size_t size;  /* the same at both ends, and at most INT_MAX */
};

/* How the messages that this rank has received came. */
struct exchange_counts {
    unsigned long by_descriptor, plain;
};
extern struct exchange_counts exchange_counts;

/* Sends and receives all at once, and returns when every buffer may be used again. Messages
 * between two ranks match in order. It takes all of comm's tags for itself. */
void exchange(MPI_Comm comm, const struct message *sends, int send_count,
              const struct message *receives, int receive_count);

_Noreturn void abort_job(const char *why);

static inline void require(int ok, const char *why)
{
    if (!ok)
        abort_job(why);
}

#endif
