/* The end of every test: nothing may be left in any of its processes. */
#ifndef CONFORMANCE_TEARDOWN_H
#define CONFORMANCE_TEARDOWN_H

#include <stdbool.h>

/* The fds that a leak would add to. */
unsigned count_lasting_fds(void);
/* What a double may add to them: in dma-buf mode, an exporter listens. */
unsigned count_double_sockets(void);
/* In each process, once its vendor has started. */
void teardown_note_start(bool vendor_started);
/* In the test's own process. Ends its peers. */
void teardown(void);

#endif
