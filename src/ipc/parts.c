/* Getting an export's parts from its back end, and sending them to a holder. */
#include "ipc/parts.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/packet.h"
#include "base/process.h"

#include <errno.h>
#include <string.h>

#define SEND_PATIENCE CLOCK_SECOND

static ipccache_status_t parts_make(const struct wire_message *fetch,
                                    const struct backend_range *range,
                                    const struct backend_share *share, struct wire_parts *answer,
                                    struct packet_fds *fds)
{
    if (!range)
        return error_set(IPCCACHE_ERR_STALE, "this memory has been freed or revoked");
    if (fetch->first >= range->count || !range->kind->share_part)
        return error_set(IPCCACHE_ERR_INVALID, "the export has no part %u", fetch->first);
    /* The fds last for one send, but even so must not use up those left spare for the program. */
    int room = fetch->count > 1 ? fd_room(WIRE_MAX_PARTS) : 1;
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
