/* The owner's ends of its holders' links: who is attached to which export. */
#include "base/fd.h"
#include "base/log.h"
#include "base/process.h"
#include "export/internal.h"
#include "ipc/sweep.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#define ACCEPT_RETRY (50 * CLOCK_MS)

static void tell(struct client *client, uint32_t slot, uint64_t serial, bool awaited)
{
    channel_post(&client->channel, &(struct wire_message){.header = wire_header(WIRE_ENDED),
                                                          .slot = slot,
                                                          .serial = serial,
                                                          .sender = process_id(),
                                                          .first = awaited ? 0 : WIRE_UNHURRIED});
}

void holders_tell(struct record *record)
{
    for (struct attachment *at = record->attachments; at; at = at->next)
        tell(at->client, record->slot, at->serial, record->awaited);
}

void holders_hurry(struct record *record)
{
    if (record->awaited)
        return;
    record->awaited = true;
    holders_tell(record);
}

struct record *holders_find(const struct wire_message *message)
{
    struct record *record = record_at(message->slot);
    if (!record || record->state < RECORD_UNPOLLED || record->state > RECORD_DRAINING ||
        descriptor_tag(record->key) != message->tag)
        return NULL;
    bool proved = memcmp(message->proof, record->key, sizeof(message->proof)) == 0 ||
                  ((record->flags & RECORD_NATIVE) &&
                   memcmp(message->proof, &record->handle_key, sizeof(message->proof)) == 0);
    return proved ? record : NULL;
}

static void attach(struct client *client, const struct wire_message *message)
{
    client->id = message->sender;
    if (client->last_page == UINT32_MAX)
        client->last_page = page_newest(exports.pages);
    struct record *record = holders_find(message);
    if (!record || !record_is_live(record))
        tell(client, message->slot, message->serial, record && record->awaited);
    if (!record)
        return;
    struct attachment *attachment = exports.spare_attachment;
    exports.spare_attachment = NULL;
    *attachment =
        (struct attachment){.record = record, .client = client, .serial = message->serial};
    DL_APPEND(record->attachments, attachment);
    DL_APPEND2(client->attachments, attachment, client_prev, client_next);
    record_settle(record);
}

static void detach(struct attachment *attachment)
{
    DL_DELETE(attachment->record->attachments, attachment);
    DL_DELETE2(attachment->client->attachments, attachment, client_prev, client_next);
    record_settle(attachment->record);
    free(attachment);
}

static struct attachment *find_attachment(const struct client *client,
                                          const struct wire_message *message)
{
    const struct record *record = record_at(message->slot);
    struct attachment *at = record ? record->attachments : NULL;
    while (at && (at->client != client || at->serial != message->serial))
        at = at->next;
    return at;
}

/* The holder's answer to the end of an export. */
static void update_attachment(struct attachment *attachment, const struct wire_message *message)
{
    if (message->header.type == WIRE_DETACH) {
        detach(attachment);
    } else if (message->header.type == WIRE_LATER) {
        attachment->later = true;
    } else {
        attachment->in_use = true;
        attachment->pinned_by = message->first;
    }
    pthread_cond_broadcast(&exports.drained);
}

static void handle(struct client *client, const struct wire_message *message)
{
    struct attachment *attachment = NULL;
    switch (message->header.type) {
    case WIRE_ATTACH:
        attach(client, message);
        break;
    case WIRE_DETACH:
    case WIRE_IN_USE:
    case WIRE_LATER:
        attachment = find_attachment(client, message);
        if (attachment)
            update_attachment(attachment, message);
        break;
    case WIRE_FETCH:
    case WIRE_STATUS:
    case WIRE_TRIM:
        client->question = *message;
        if (!client->asking)
            DL_APPEND2(exports.asking, client, asking_prev, asking_next);
        client->asking = true;
        break;
    default:
        break;
    }
}

void holders_release(struct client *client)
{
    if (!client->gone || client->being_answered)
        return;
    channel_close(&client->channel);
    free(client);
}

static void drop_client(struct client *client)
{
    struct attachment *attachment;
    struct attachment *next;
    DL_FOREACH_SAFE2 (client->attachments, attachment, next, client_next)
        detach(attachment);
    if (client->asking)
        DL_DELETE2(exports.asking, client, asking_prev, asking_next);
    if (client->id)
        sweep_soon(client->id);
    exports.unpolled_clients -= !client->channel.polled;
    channel_silence(&client->channel);
    DL_DELETE(exports.clients, client);
    client->gone = true;
    holders_release(client);
}

/* False if it has had to leave messages unread. May free the client. */
static bool read_client(struct client *client, int most)
{
    if (!client->channel.polled) {
        int failure = channel_open_again(&client->channel);
        exports.unpolled_clients -= !failure;
        if (failure == EACCES)
            drop_client(client);
        if (failure)
            return failure == EACCES;
    }
    channel_flush(&client->channel);
    for (int i = 0; i < most; i++) {
        /* An attach that was read and not recorded would let a revoke succeed wrongly. */
        if (!exports.spare_attachment)
            exports.spare_attachment = malloc(sizeof(struct attachment));
        struct wire_message message;
        enum channel_event event =
            exports.spare_attachment ? channel_read(&client->channel, &message) : CHANNEL_FAILED;
        if (event == CHANNEL_GONE)
            drop_client(client);
        if (event != CHANNEL_MESSAGE)
            return event != CHANNEL_FAILED;
        handle(client, &message);
    }
    return true;
}

/* Gives 0 or an errno. To close a holder's connection would tell it that we have died, while it may
 * be about to map; so one that there is no room for is left waiting in the kernel. */
static int accept_one(void)
{
    if (fd_are_lost())
        return EBADF;
    struct pollfd waiting = {.fd = exports.listener, .events = POLLIN};
    int ready = poll(&waiting, 1, 0);
    if (ready <= 0)
        return ready < 0 ? errno : EAGAIN;
    if (!exports.spare_client)
        exports.spare_client = calloc(1, sizeof(struct client));
    if (!exports.spare_client)
        return ENOMEM;
    if (fd_room(1) == 0)
        return EMFILE;
    int fd = FD_KEEP(accept4(exports.listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (fd < 0)
        return errno == ECONNABORTED ? 0 : errno;
    struct channel *channel = &exports.spare_client->channel;
    int failure = channel_open(channel, fd, POLLER_OWNER);
    if (failure == EACCES) {
        channel_close(channel);
        return 0;
    }
    exports.unpolled_clients += failure != 0;
    exports.spare_client->first_page = exports.first_page;
    exports.spare_client->last_page = UINT32_MAX;
    DL_APPEND(exports.clients, exports.spare_client);
    exports.spare_client = NULL;
    return 0;
}

bool holders_accept(void)
{
    int failure = 0;
    for (int i = 0; i < CHANNEL_BURST && !failure; i++)
        failure = exports.listening ? accept_one() : EAGAIN;
    if (failure == EAGAIN)
        exports.first_page = page_newest(exports.pages);
    bool blocked = failure && failure != EAGAIN;
    /* While it is blocked, the waiting connection would wake us without end. */
    if (blocked != (exports.accept_due != 0))
        poller_change(POLLER_OWNER, exports.listener, &exports.listener, blocked ? 0 : EPOLLIN);
    page_set_full(exports.pages, blocked);
    if (blocked && !exports.accept_due && failure != EBADF) {
        log_warn_once("cannot accept a holder's connection (%s), so it has to wait",
                      failure == EMFILE ? "too many open files; raise ulimit -n"
                                        : "out of system resources");
        poller_ring();
    }
    exports.accept_due = blocked ? clock_after(ACCEPT_RETRY) : 0;
    return !blocked;
}

bool holders_may_read(uint32_t page)
{
    for (const struct client *client = exports.clients; client; client = client->next)
        if (page >= client->first_page && page <= client->last_page)
            return true;
    return page >= exports.first_page;
}

void export_read_holders(void)
{
    void *ready[POLLER_BATCH];
    bool fed = true;
    exports_lock();
    int count = poller_collect(POLLER_OWNER, ready);
    for (int i = 0; i < count; i++) {
        if (ready[i] == &exports.listener)
            (void)holders_accept();
        else
            fed &= read_client(CONTAINER_OF(ready[i], struct client, channel), POLLER_BATCH);
    }
    exports_unlock();
    if (!fed)
        (void)clock_pause(CLOCK_NEVER); /* for memory to turn up */
}

static bool read_all(void)
{
    void *ready[POLLER_BATCH];
    int count = exports.unpolled_clients ? -1 : poller_collect(POLLER_OWNER, ready);
    bool complete = true;
    if (count >= 0 && count < POLLER_BATCH) {
        for (int i = 0; i < count; i++)
            if (ready[i] != &exports.listener)
                complete &=
                    read_client(CONTAINER_OF(ready[i], struct client, channel), CHANNEL_BURST);
        return complete;
    }
    struct client *client;
    struct client *next;
    DL_FOREACH_SAFE (exports.clients, client, next)
        complete &= read_client(client, CHANNEL_BURST);
    return complete;
}

void holders_confirm(void)
{
    bool complete = holders_accept();
    if (!complete && fd_are_lost())
        return;
    complete &= read_all();
    for (struct record *record; complete && (record = exports.lists[RECORD_ENDING]) != NULL;) {
        record_move(record, RECORD_DRAINING);
        record_settle(record);
    }
    if (exports.asking || (!complete && !exports.confirm_due))
        poller_ring();
    exports.confirm_due = complete ? 0 : clock_after(ACCEPT_RETRY);
}

uint64_t holders_serve(uint64_t now)
{
    uint64_t due = exports.confirm_due ? exports.confirm_due : exports.accept_due;
    if (due ? now >= due : exports.unpolled_clients > 0)
        holders_confirm();
    due = exports.confirm_due ? exports.confirm_due : exports.accept_due;
    return due ? due : CLOCK_NEVER;
}
