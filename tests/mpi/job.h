/* An ordinary CUDA-aware MPI program for two ranks, which knows nothing of libipccache.
 *
 * Both ranks run each scenario. Unless it says otherwise, rank 0 sends and rank 1 receives. */
#ifndef MPI_JOB_H
#define MPI_JOB_H

#include "linked_cuda.h"

#include <mpi.h>
#include <stdbool.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

enum {
    SENDER,
    RECEIVER
};

extern struct job {
    int rank;
    bool sends;
    cu_stream stream; /* for kernels; it is not ordered against any other */
    /* From the command line. */
    long messages, kernel_ms, wait_ms, slack_mib;
} job;

/* main.c: prints one line of JSON in the sender. The format gives the fields after the name. */
__attribute__((format(printf, 1, 2))) void job_report(const char *format, ...);

/* buffer.c */
cu_ptr buffer_create(size_t size);
/* Writes a pattern that differs from byte to byte and from seed to seed. */
void buffer_fill(cu_ptr buffer, size_t size, unsigned seed);
/* How many bytes differ from that pattern. */
int buffer_count_wrong(cu_ptr buffer, size_t size, unsigned seed);
/* Sends from the buffer, or receives into it. */
void buffer_transfer(cu_ptr buffer, size_t size);
/* The same with the pattern. Gives both ranks the number of bytes that arrived wrong. */
int buffer_transfer_checked(cu_ptr buffer, size_t size, unsigned seed);
int sum_of_ranks(int value);
void barrier(void);
double now_ms(void);

/* data.c */
void scenario_offsets(void);
void scenario_reuse(void);
void scenario_fork(void);
void scenario_self(void);
void scenario_window(void);
void scenario_vmm(void);
void scenario_pool(void);

/* memory.c */
void scenario_free(void);
void scenario_reallocate(void);

/* timing.c */
void scenario_latency(void);
void scenario_kernel(void);

#endif
