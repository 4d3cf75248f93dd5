/* The service thread's work for the owner: answering questions, and its timers. */
#include "base/fd.h"
#include "base/packet.h"
#include "base/process.h"
#include "export/internal.h"

#include <errno.h>

#define SEND_PATIENCE CLOCK_SECOND

static ipccache_status_t make_parts(const struct record *record,
                                    const struct wire_message *question, struct wire_parts *answer,
                                    struct packet_fds *fds)
{
    const struct export_memory *memory = &record->memory;
    if (question->first >= memory->count || !memory->kind->share_part ||
        memory->parts->kind == IPCCACHE_KIND_PLAIN)
        return error_set(IPCCACHE_ERR_INVALID, "the export has no part %u", question->first);
    /* The descriptors live for one send, but the program's spare ones are not ours even so. */
    int room = question->count > 1 ? fd_room(WIRE_MAX_PARTS) : 1;
    do {
        struct backend_part part = {.fd = -1};
        ipccache_status_t status = memory->kind->share_part(
            &memory->parts[question->first + answer->count], &record->share, &part);
        if (status != IPCCACHE_SUCCESS)
            return status;
        struct wire_part *sent = &answer->parts[answer->count++];
        *sent = (struct wire_part){.size = part.size, .has_fd = part.fd >= 0};
        memcpy(sent->data, part.data, sizeof(sent->data));
        if (part.fd >= 0)
            fds->fds[fds->count++] = FD_KEEP(part.fd);
    } while (answer->count < question->count && answer->count < (uint32_t)room &&
             question->first + answer->count < memory->count && !process_exiting);
    return IPCCACHE_SUCCESS;
}

static int send_parts(int fd, const struct wire_parts *answer, const struct packet_fds *fds)
{
    return packet_send(
        fd, answer, offsetof(struct wire_parts, parts) + answer->count * sizeof(struct wire_part),
        fds);
}

/* record is pinned, or NULL. The fds are closed at once, because an open one pins freed memory. */
static void answer_fetch(int fd, const struct record *record, const struct wire_message *question)
{
    struct wire_parts answer = {.header = wire_header(WIRE_PARTS)};
    struct packet_fds fds = {0};
    ipccache_status_t status;
    if (!record) {
        status = error_set(IPCCACHE_ERR_STALE, "this memory has been freed or revoked");
    } else if (!gate_enter()) {
        status = error_set(IPCCACHE_ERR_UNREACHABLE, "it is exiting");
    } else {
        status = make_parts(record, question, &answer, &fds);
        gate_leave();
    }
    int failure = status == IPCCACHE_SUCCESS ? send_parts(fd, &answer, &fds) : 0;
    packet_close_fds(&fds);
    if (failure) {
        status = error_system(failure, "cannot send file descriptors (see ulimit -n)");
        if (status == IPCCACHE_ERR_NO_RESOURCES) /* others of this user's are in flight */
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
        failure = send_parts(fd, &answer, NULL);
    while ((failure == ENOMEM || failure == ENOBUFS) && clock_pause(deadline));
}

static void answer_one(struct client *client, void (*answer)(int, const struct wire_message *))
{
    struct wire_message question = client->question;
    DL_DELETE2(exports.asking, client, asking_prev, asking_next);
    client->asking = false;
    client->being_answered = true;
    bool fetch = question.header.type == WIRE_FETCH;
    struct record *record = fetch ? holders_find(&question) : NULL;
    if (record && record_is_live(record))
        record->pins++;
    else
        record = NULL;
    pthread_mutex_unlock(&exports.lock);
    if (fetch)
        answer_fetch(client->channel.fd, record, &question);
    else
        answer(client->channel.fd, &question);
    exports_lock();
    if (record)
        record_unpin(record);
    client->being_answered = false;
    holders_release(client);
}

uint64_t export_serve(uint64_t now, void (*answer)(int fd, const struct wire_message *question))
{
    exports_lock();
    uint64_t due = clock_earlier(holders_serve(now), presence_serve(now));
    /* One at a time, so that many holders of many chunks cannot hold up the free watch. */
    if (exports.asking)
        answer_one(exports.asking, answer);
    if (exports.asking)
        due = now;
    exports_unlock();
    return clock_earlier(due, watch_serve(now));
}
