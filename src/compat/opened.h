/* The pointers that the program has open in the cache through the vendor-signature calls. */
#ifndef IPCCACHE_COMPAT_OPENED_H
#define IPCCACHE_COMPAT_OPENED_H

#include <stdbool.h>

enum opened_kind {
    OPENED_WAITING, /* its close waits as the vendor's does */
    OPENED_PROMPT,  /* by a runtime, whose close does not */
    OPENED_MAPPED,  /* in place of a runtime's own map */
    OPENED_KINDS
};

/* Counts one open, made on `device`. False if there is no memory for that. */
bool opened_add(enum opened_kind kind, void *ptr, int device);
/* Takes one open back, and gives the device of the latest. False if there is none. */
bool opened_take(enum opened_kind kind, void *ptr, int *device);

#endif
