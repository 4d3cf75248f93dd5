/* Streams and kernels, from the conformance suite's kit. Every failure is fatal. */
#ifndef BENCH_GPU_H
#define BENCH_GPU_H

#include "harness/kit.h"

/* Starts the vendor and sets `kit`. */
void gpu_start(void);
/* The process's stream number 0 or 1. */
void *gpu_stream(unsigned index);
void gpu_wait(void *stream);
void gpu_spin(void *stream, unsigned ms);

#endif
