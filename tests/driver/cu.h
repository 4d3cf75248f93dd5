/* The CUDA driver's functions for tests, as the double declares them: a test that goes round the
 * library must not depend on the library's own declarations. */
#ifndef DRIVER_CU_H
#define DRIVER_CU_H

#include "doubles/cuda/api.h"

/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator */
#define CU_POINTER_TO(name, suffix, since, parameters) int(*name) parameters;
extern struct cu_functions {
    CU_FUNCTIONS(CU_POINTER_TO)
} cu;

/* Fills `cu`. Gives NULL, or the name of a function that the driver lacks. */
const char *cu_bind(void *library);

#endif
