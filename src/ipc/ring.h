/* Shared memory through which a holder sends its ATTACHes with no system call, and without waking
 * the owner. The owner makes one for a connection. A released format: see docs/formats.md.
 *
 * Each end keeps its own position, and its user's lock guards it. Neither trusts what the other
 * writes: the worst that can do is to lose or garble that connection's own messages. */
#ifndef IPCCACHE_IPC_RING_H
#define IPCCACHE_IPC_RING_H

#include "ipc/wire.h"

#include <stdatomic.h>

enum {
    RING_CELLS = 64
};

struct ring_cell {
    _Atomic uint64_t full; /* while it is 0 the message is the holder's, and else the owner's */
    struct wire_message message;
};

/* It starts as zeros. */
struct ring {
    struct ring_cell *cells; /* NULL if the connection has none */
    unsigned next;
};

/* The owner's end. Makes the ring and sends it in a WIRE_RING, or does nothing if it cannot. */
void ring_offer(struct ring *ring, int socket);
bool ring_has_message(const struct ring *ring);
/* Takes the oldest message, of which there must be one. */
void ring_take(struct ring *ring, struct wire_message *message);
/* Takes the ATTACH with that serial ahead of its turn, which will then give type 0. */
bool ring_take_early(struct ring *ring, uint64_t serial, struct wire_message *attach);

/* The holder's end. Maps the fd of a WIRE_RING, unless that fails or it has a ring already. */
void ring_accept(struct ring *ring, int fd);
/* False if there is no ring, or no room in it. */
bool ring_put(struct ring *ring, const struct wire_message *attach);

void ring_close(struct ring *ring);

#endif
