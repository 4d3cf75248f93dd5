/* Scenarios in which the sender frees what it has sent, and wants the memory back. */
#include "job.h"

#include <unistd.h>

#define MESSAGE MIB /* the start of a buffer, which makes the receiver map all of it */

enum {
    BUFFERS = 8,
    BUFFER_MIB = 1024,
    REALLOCATED_PERCENT = 60,
    REPEATS = 3 /* smcuda sends a job's first message through host memory, and maps nothing */
};

static long free_mib(void)
{
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    MUST(cuMemGetInfo_v2(&free_bytes, &total_bytes));
    return (long)(free_bytes / MIB);
}

static int transfer_repeatedly(cu_ptr buffer)
{
    int wrong = 0;
    for (unsigned i = 0; i < REPEATS; i++)
        wrong += buffer_transfer_checked(buffer, MESSAGE, i);
    return wrong;
}

/* back_ms is when too little was missing to be a buffer, or -1 if that never came. */
static void send_and_free(int wrong)
{
    long before_mib = free_mib();
    cu_ptr buffers[BUFFERS];
    for (unsigned i = 0; i < BUFFERS; i++) {
        buffers[i] = buffer_create(BUFFER_MIB * MIB);
        wrong += buffer_transfer_checked(buffers[i], MESSAGE, i);
    }
    double start_ms = now_ms();
    for (unsigned i = 0; i < BUFFERS; i++)
        MUST(cuMemFree_v2(buffers[i]));
    double back_ms = -1;
    long pinned_mib = 0;
    for (;; usleep(1000)) {
        pinned_mib = before_mib - free_mib();
        double waited_ms = now_ms() - start_ms;
        if (back_ms < 0 && pinned_mib < BUFFER_MIB * 3 / 4)
            back_ms = waited_ms;
        if (pinned_mib <= job.slack_mib || waited_ms > (double)job.wait_ms)
            break;
    }
    job_report("\"wrong\": %d, \"freed_mib\": %d, \"pinned_mib\": %ld, \"back_ms\": %.1f", wrong,
               BUFFERS * BUFFER_MIB, pinned_mib, back_ms);
}

/* The first messages make MPI allocate for itself, which must not count as pinned. */
void scenario_free(void)
{
    cu_ptr buffer = buffer_create(MESSAGE);
    int wrong = transfer_repeatedly(buffer);
    if (job.sends)
        send_and_free(wrong);
    for (unsigned i = 0; !job.sends && i < BUFFERS; i++)
        (void)buffer_transfer_checked(buffer, MESSAGE, i); /* The sender reports it. */
    barrier();
    MUST(cuMemFree_v2(buffer));
}

/* The second allocation fits only if the receiver has let go of the first. */
void scenario_reallocate(void)
{
    size_t size = job.sends ? (size_t)free_mib() * REALLOCATED_PERCENT / 100 * MIB : MESSAGE;
    cu_ptr buffer = buffer_create(size);
    int wrong = transfer_repeatedly(buffer);
    int result = CU_OK;
    double start_ms = now_ms();
    if (job.sends) {
        MUST(cuMemFree_v2(buffer));
        result = cuMemAlloc_v2(&buffer, size);
    }
    job_report("\"wrong\": %d, \"mib\": %zu, \"result\": %d, \"ms\": %.1f", wrong, size / MIB,
               result, now_ms() - start_ms);
    barrier();
    if (result == CU_OK)
        MUST(cuMemFree_v2(buffer));
}
