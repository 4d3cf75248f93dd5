/* The library as an owner, against holders that say anything. */
#include "backend/host/host.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/packet.h"
#include "export/export.h"
#include "ipc/ring.h"
#include "ipc/wire.h"
#include "wire.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    LINKS = 2
};

enum step {
    SAY,
    SAY_AND_WAIT,
    ASK_FOR_RING,
    PUT_IN_RING,
    RECONNECT,
    REVOKE,
    EXPORT,
    STEP_KINDS
};

struct owner {
    void *memory;
    struct descriptor host, plain;
    struct hash128 handle_key;
    int links[LINKS];
    struct ring rings[LINKS];
    bool proved, proved_plain; /* some message has carried a true key of that memory */
};

static unsigned char plain_memory[FUZZ_MEMORY_SIZE];

static void export(struct owner *owner)
{
    unsigned char handle[IPCCACHE_HANDLE_SIZE];
    REQUIRE_OK(ipc_handle_export((void *)&owner->host, owner->memory, FUZZ_MEMORY_SIZE));
    REQUIRE_OK(ipc_handle_export((void *)&owner->plain, plain_memory, FUZZ_MEMORY_SIZE));
    REQUIRE_OK(ipc_handle_get(handle, owner->memory));
    owner->handle_key = descriptor_handle_key(&backend_host, handle);
}

/* On the socket, or with a ring in that. */
static void say(struct owner *owner, int fd, struct ring *ring, struct input *input)
{
    unsigned choice = input_byte(input);
    const struct descriptor *about = choice & 1 ? &owner->plain : &owner->host;
    const uint64_t *proof = choice & 2 ? owner->handle_key.word : about->head.key;
    struct wire_message sent[2] = {{wire_header(input_byte(input) % (WIRE_LATER + 2)), about->slot,
                                    choice >> 6, .tag = descriptor_tag(about->head.key),
                                    .proof = {proof[0], proof[1]}, .count = 1}};
    input_damage(input, sent, sizeof(*sent));
    owner->proved |= memcmp(sent->proof, owner->host.head.key, sizeof(sent->proof)) == 0 ||
                     memcmp(sent->proof, &owner->handle_key, sizeof(sent->proof)) == 0;
    owner->proved_plain |= memcmp(sent->proof, owner->plain.head.key, sizeof(sent->proof)) == 0;
    struct packet_fds fds = {choice & 4 ? 1 : 0, {STDERR_FILENO}};
    if (!ring) {
        (void)packet_send(fd, sent, input_size(input, sizeof(*sent), sizeof(sent)), &fds);
        return;
    }
    ring->next += choice & 4 ? input_byte(input) : 0; /* out of turn */
    (void)ring_put(ring, sent);
}

/* It is given without a proof, so it must hold none. */
static void require_listing(const struct owner *owner, int fd)
{
    struct listing listing;
    listing_from_fd(&listing, fd);
    REQUIRE(listing.bytes);
    REQUIRE(!memmem(listing.bytes, listing.size, owner->host.head.key, sizeof(uint64_t)));
    REQUIRE(!memmem(listing.bytes, listing.size, &owner->handle_key, sizeof(uint64_t)));
    free(listing.bytes);
}

/* A connection gets at most one. */
static void require_ring(struct ring *ring, const struct packet_fds *fds)
{
    REQUIRE(ring && !ring->cells && fds->count == 1);
    ring_accept(ring, fds->fds[0]);
    REQUIRE(ring->cells);
}

/* Gives the type of the next message, 0 if none has come, or -1 if the owner has hung up. */
static int hear(const struct owner *owner, int fd, struct ring *ring)
{
    static union {
        struct wire_header header;
        struct wire_parts parts;
        struct wire_report report;
    } heard;
    struct packet_fds fds;
    ssize_t size = packet_receive(fd, &heard, sizeof(heard), &fds);
    if (size <= 0)
        return size < 0 && errno == EAGAIN ? 0 : -1;
    REQUIRE(heard.header.major == WIRE_MAJOR);
    bool gives = heard.header.type == WIRE_PARTS && heard.parts.status == IPCCACHE_SUCCESS;
    if (heard.header.type == WIRE_REPORT && fds.count == 1)
        require_listing(owner, fds.fds[0]);
    else if (heard.header.type == WIRE_RING)
        require_ring(ring, &fds);
    else /* A list of ids and an XPMEM segment come with no fd. */
        REQUIRE(fds.count == (gives && heard.parts.parts[0].has_fd));
    REQUIRE(!gives || owner->proved || (owner->proved_plain && fds.count == 0));
    packet_close_fds(&fds);
    return heard.header.type;
}

/* Questions are answered in turn, so this one's answer comes after those to all earlier ones. */
static void wait_for_answers(struct owner *owner)
{
    export_read_holders();
    int fd = dir_connect(owner->host.owner);
    struct wire_message question = {.header = wire_header(WIRE_STATUS)};
    REQUIRE(packet_send(fd, &question, sizeof(question), NULL) == 0);
    REQUIRE(packet_wait(fd, POLLIN, clock_after(FUZZ_PATIENCE_MS * CLOCK_MS)));
    REQUIRE(hear(owner, fd, NULL) == WIRE_REPORT);
    fd_close(fd);
    for (int i = 0; i < LINKS; i++)
        while (hear(owner, owner->links[i], &owner->rings[i]) > 0)
            continue;
}

static void take_step(struct owner *owner, struct input *input)
{
    unsigned choice = input_byte(input);
    int *link = &owner->links[choice % LINKS];
    struct ring *ring = &owner->rings[choice % LINKS];
    struct wire_message asking = {.header = wire_header(WIRE_ATTACH), .first = WIRE_WANTS_RING};
    switch (choice / LINKS % STEP_KINDS) {
    case SAY:
        say(owner, *link, NULL, input);
        break;
    case SAY_AND_WAIT:
        say(owner, *link, NULL, input);
        wait_for_answers(owner);
        break;
    case ASK_FOR_RING:
        (void)packet_send(*link, &asking, sizeof(asking), NULL);
        wait_for_answers(owner);
        break;
    case PUT_IN_RING:
        say(owner, *link, ring, input);
        break;
    case RECONNECT:
        ring_close(ring);
        fd_close(*link);
        *link = dir_connect(owner->host.owner);
        REQUIRE(*link >= 0);
        break;
    case REVOKE:
        (void)fuzz_succeeded(
            ipccache_revoke(choice % 2 ? plain_memory : owner->memory, FUZZ_MEMORY_SIZE, 0));
        break;
    default:
        export(owner);
    }
}

void fuzz_owner(struct input *input)
{
    struct owner owner = {0};
    REQUIRE_OK(ipccache_host_alloc(&owner.memory, FUZZ_MEMORY_SIZE));
    export(&owner);
    for (int i = 0; i < LINKS; i++)
        REQUIRE((owner.links[i] = dir_connect(owner.host.owner)) >= 0);
    for (int i = 0; i < MOST_STEPS && input->size > 0; i++)
        take_step(&owner, input);
    wait_for_answers(&owner);

    ipccache_stats_t stats;
    for (int i = 0; i < LINKS; i++) {
        ring_close(&owner.rings[i]);
        fd_close(owner.links[i]);
    }
    REQUIRE_OK(ipccache_revoke(plain_memory, FUZZ_MEMORY_SIZE, FUZZ_PATIENCE_MS));
    REQUIRE_OK(ipccache_host_free(owner.memory));
    REQUIRE_OK(ipccache_reclaim(FUZZ_PATIENCE_MS));
    REQUIRE_OK(ipccache_stats(&stats, sizeof(stats)));
    REQUIRE(stats.exports == 0);
}
