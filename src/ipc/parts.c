/* Getting an export's parts from its back end, and sending them to a holder. */
#include "ipc/parts.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/fork.h"
#include "base/packet.h"
#include "base/process.h"

#include <errno.h>
#include <string.h>

#define SEND_PATIENCE CLOCK_SECOND
#define SPARE_LIFE (100 * CLOCK_MS)

/* The kinds' spare fds, which are kept until no part has been asked for in SPARE_LIFE. */
static struct {
    uint64_t tried; /* a bit for each device */
    uint64_t due;
    int fds[BACKEND_MAX_DEVICES];
} spares;
FORK_ZEROES(spares);

static void parts_keep_spare(const struct backend_range *range)
{
    unsigned device = (unsigned)range->parts->device;
    if (!range->kind->spare_fd || device >= BACKEND_MAX_DEVICES)
        return;
    if (!(spares.tried >> device & 1)) {
        /* The parts themselves must not run short of fds for it. */
        bool has_room = fd_room(2) == 2;
        error_mute(true);
        spares.fds[device] = has_room ? GATED_OR(range->kind->spare_fd((int)device), -1) : -1;
        error_mute(false);
        spares.tried |= UINT64_C(1) << device;
    }
    spares.due = clock_after(SPARE_LIFE);
}

uint64_t parts_serve(uint64_t now)
{
    for (; spares.tried && now >= spares.due; spares.tried &= spares.tried - 1)
        fd_close(spares.fds[__builtin_ctzll(spares.tried)]);
    return spares.tried ? spares.due : CLOCK_NEVER;
}

static void parts_list(const struct wire_message *fetch, const struct backend_range *range,
                       struct wire_parts *answer)
{
    do {
        const struct backend_memory *chunk = &range->parts[fetch->first + answer->count];
        struct wire_part *sent = &answer->parts[answer->count++];
        sent->size = chunk->size;
        memcpy(sent->data, &chunk->id, sizeof(chunk->id));
    } while (answer->count < fetch->count && answer->count < WIRE_MAX_PARTS &&
             fetch->first + answer->count < range->count);
}

static ipccache_status_t parts_make(const struct wire_message *fetch,
                                    const struct backend_range *range,
                                    const struct backend_share *share, struct wire_parts *answer,
                                    struct packet_fds *fds)
{
    if (!range)
        return error_set(IPCCACHE_ERR_STALE, "this memory has been freed or revoked");
    if (fetch->first >= range->count || !range->kind->share_part)
        return error_set(IPCCACHE_ERR_INVALID, "the export has no part %u", fetch->first);
    if (fetch->serial & WIRE_IDS_ONLY) {
        parts_list(fetch, range, answer);
        return IPCCACHE_SUCCESS;
    }
    /* The fds last for one send, but even so must not use up those left spare for the program. */
    int room = fetch->count > 1
                   ? fd_room(fetch->count < WIRE_MAX_PARTS ? (int)fetch->count : WIRE_MAX_PARTS)
                   : 1;
    do {
        struct backend_part part = {.fd = -1};
        ipccache_status_t status = GATED_OR(
            range->kind->share_part(&range->parts[fetch->first + answer->count], share, &part),
            error_set(IPCCACHE_ERR_UNREACHABLE, "it is exiting"));
        if (status != IPCCACHE_SUCCESS)
            return status;
        struct wire_part *sent = &answer->parts[answer->count++];
        *sent = (struct wire_part){.size = part.size, .has_fd = part.fd >= 0};
        memcpy(sent->data, part.data, sizeof(sent->data));
        if (part.fd >= 0)
            fds->fds[fds->count++] = FD_KEEP(part.fd);
    } while (answer->count < fetch->count && answer->count < (uint32_t)room &&
             fetch->first + answer->count < range->count && !process_exiting);
    return IPCCACHE_SUCCESS;
}

static int parts_write(int fd, const struct wire_parts *answer, const struct packet_fds *fds)
{
    return packet_send(
        fd, answer, offsetof(struct wire_parts, parts) + answer->count * sizeof(struct wire_part),
        fds);
}

void parts_send(int fd, const struct wire_message *fetch, const struct backend_range *range,
                const struct backend_share *share)
{
    static struct wire_parts answer; /* too large for a stack frame */
    memset(&answer, 0, sizeof(answer));
    answer.header = wire_header(WIRE_PARTS);
    struct packet_fds fds = {0};
    ipccache_status_t status = parts_make(fetch, range, share, &answer, &fds);
    int failure = status == IPCCACHE_SUCCESS ? parts_write(fd, &answer, &fds) : 0;
    if (status == IPCCACHE_SUCCESS && !failure && fds.count > 0)
        parts_keep_spare(range);
    packet_close_fds(&fds); /* at once, because an open one pins freed memory */
    if (failure) {
        status = error_system(failure, "cannot send file descriptors (see ulimit -n)");
        if (status == IPCCACHE_ERR_NO_RESOURCES) /* this user has too many in flight just now */
            status = IPCCACHE_ERR_AGAIN;
    }
    if (status == IPCCACHE_SUCCESS)
        return;
    answer.status = status;
    answer.code = error_last()->code;
    answer.count = 0;
    memcpy(answer.text, error_last()->text, strnlen(error_last()->text, WIRE_TEXT_SIZE - 1));
    /* With no answer at all the holder would wait out its timeout, and blame a stopped owner. */
    uint64_t deadline = clock_after(SEND_PATIENCE);
    do
        failure = parts_write(fd, &answer, NULL);
    while ((failure == ENOMEM || failure == ENOBUFS) && clock_pause(deadline));
}
