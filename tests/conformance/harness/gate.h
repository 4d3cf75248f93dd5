/* A stream whose work cannot start until the test says so. Needs CAP_GATE. */
#ifndef CONFORMANCE_GATE_H
#define CONFORMANCE_GATE_H

#include "harness/kit.h"

enum {
    CAP_GATE = CAP_STREAMS | CAP_KERNELS
};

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
