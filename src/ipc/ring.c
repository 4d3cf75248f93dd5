/* Both ends of a connection's ring. */
#include "ipc/ring.h"

#include "base/fd.h"
#include "base/sealed_file.h"
#include "ipc/page.h"

#include <fcntl.h>
#include <sys/mman.h>

enum {
    RING_BYTES = RING_CELLS * sizeof(struct ring_cell)
};

/* Populated, so that no miss takes the page fault. */
static void ring_map(struct ring *ring, int fd)
{
    void *cells = mmap(NULL, RING_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0);
    *ring = (struct ring){.cells = page_adopt_mapping(cells, RING_BYTES)};
}

void ring_close(struct ring *ring)
{
    if (ring->cells)
        munmap(ring->cells, RING_BYTES);
    ring->cells = NULL;
}

static struct ring_cell *ring_cell(const struct ring *ring, unsigned ahead)
{
    return &ring->cells[(ring->next + ahead) % RING_CELLS];
}

void ring_offer(struct ring *ring, int socket)
{
    int fd = fd_size_allowed(RING_BYTES) ? sealed_file_create("attach-ring", RING_BYTES) : -1;
    if (fd >= 0)
        ring_map(ring, fd);
    struct wire_message offer = {.header = wire_header(WIRE_RING)};
    if (ring->cells &&
        packet_send(socket, &offer, sizeof(offer), &(struct packet_fds){1, {fd}}) != 0)
        ring_close(ring);
    fd_close(fd);
}

bool ring_has_message(const struct ring *ring)
{
    return ring->cells && ring_cell(ring, 0)->full;
}

void ring_take(struct ring *ring, struct wire_message *message)
{
    struct ring_cell *cell = ring_cell(ring, 0);
    *message = cell->message;
    cell->full = 0;
    ring->next++;
}

bool ring_take_early(struct ring *ring, uint64_t serial, struct wire_message *attach)
{
    for (unsigned i = 0; ring->cells && i < RING_CELLS && ring_cell(ring, i)->full; i++) {
        struct wire_message *waiting = &ring_cell(ring, i)->message;
        *attach = *waiting;
        if (wire_is(attach->header, WIRE_ATTACH) && attach->serial == serial) {
            waiting->header.type = 0;
            return true;
        }
    }
    return false;
}

/* A store to a file that has shrunk would raise SIGBUS. */
void ring_accept(struct ring *ring, int fd)
{
    struct stat file;
    int seals = ring->cells ? -1 : fcntl(fd, F_GET_SEALS);
    if (seals >= 0 && (seals & F_SEAL_SHRINK) && fstat(fd, &file) == 0 &&
        file.st_size == RING_BYTES)
        ring_map(ring, fd);
}

bool ring_put(struct ring *ring, const struct wire_message *attach)
{
    struct ring_cell *cell = ring->cells ? ring_cell(ring, 0) : NULL;
    if (!cell || cell->full)
        return false;
    cell->message = *attach;
    cell->full = 1;
    ring->next++;
    return true;
}
