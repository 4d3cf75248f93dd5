/* The CUDA driver's functions, linked as any program links them. */
#ifndef MPI_LINKED_CUDA_H
#define MPI_LINKED_CUDA_H

#include "doubles/cuda/api.h"

#include <stdio.h>
#include <stdlib.h>

/* NOLINTNEXTLINE(bugprone-macro-parentheses): a parameter list cannot have more */
#define DECLARE(name, suffix, since, parameters) int name##suffix parameters;
CU_FUNCTIONS(DECLARE)
#undef DECLARE

/* For CUDA's, MPI's and the system's calls, which all give 0 on success. */
#define MUST(call) must_succeed((call), #call, __FILE__, __LINE__)

static inline void must_succeed(int result, const char *call, const char *file, int line)
{
    if (result == 0)
        return;
    fprintf(stderr, "%s:%d: %s gave %d\n", file, line, call, result);
    _Exit(EXIT_FAILURE);
}

static inline void cuda_start(void)
{
    cu_context context = NULL;
    MUST(cuInit(0));
    MUST(cuDevicePrimaryCtxRetain(&context, 0));
    MUST(cuCtxSetCurrent(context));
}

#endif
