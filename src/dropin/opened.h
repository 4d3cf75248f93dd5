/* The pointers that the program has open in the cache through the vendor-signature calls. */
#ifndef IPCCACHE_DROPIN_OPENED_H
#define IPCCACHE_DROPIN_OPENED_H

#include <stdbool.h>

/* Counts one open, made on `device`. False if there is no memory for that. */
bool opened_add(void *ptr, int device);
/* Takes one open back, and gives the device of the latest. False if there is none. */
bool opened_take(void *ptr, int *device);

#endif
