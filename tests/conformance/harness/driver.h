/* The control interface of the double that this process has loaded. Only with CAP_DOUBLE. */
#ifndef CONFORMANCE_DRIVER_H
#define CONFORMANCE_DRIVER_H

#include "doubles/core/control.h"

#include <dlfcn.h>

/* DRIVER(count)(DOUBLE_MAPPINGS) calls double_count(DOUBLE_MAPPINGS). */
#define DRIVER(name) DOUBLE_FIND(driver_library, double_##name)

extern void *driver_library;
bool driver_find(void);

#endif
