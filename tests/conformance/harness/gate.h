/* A stream whose work cannot start until the test says so. Needs CAP_GATE. */
#ifndef CONFORMANCE_GATE_H
#define CONFORMANCE_GATE_H

#include "harness/kit.h"

enum {
    CAP_GATE = CAP_STREAMS | CAP_KERNELS
};

/* For a test in which the library closes beside a shut gate. Without it, HIP 7.2 blocks calls on a
 * stream while any other thread waits for that stream; hip_driver.c shows that with no library. */
#define GATE_BESIDE_CLOSE "DEBUG_CLR_BATCH_CPU_SYNC_SIZE=0"

struct gate {
    void *stream;
    void *flag;
};

/* While it is shut, a call that waits for the whole device never returns. */
struct gate gate_shut(void);
/* Lets the work go, and does not wait for it. */
void gate_open(const struct gate *gate);
/* Waits for the work, and destroys the stream. */
void gate_end(const struct gate *gate);

#endif
