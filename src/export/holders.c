/* The owner's end of each connection: reading what holders send, and answering their requests. */
#include "base/fd.h"
#include "base/process.h"
#include "export/internal.h"
#include "ipc/command_line.h"
#include "ipc/parts.h"
#include "ipc/sweep.h"

#include <errno.h>
#include <stdlib.h>

#define RETRY_PERIOD (50 * CLOCK_MS)

/* The export that the message names and has the key to, ended or not; else NULL. */
static struct export *holders_find_export(const struct wire_message *message)
{
    struct export *export = export_at(message->slot);
    if (!export || export->state == EXPORT_UNUSED || export->state == EXPORT_DEAD ||
        descriptor_tag(export->descriptor.head.key) != message->tag)
        return NULL;
    bool has_key =
        memcmp(message->proof, export->descriptor.head.key, sizeof(message->proof)) == 0 ||
        (export->native && memcmp(message->proof, &export->key, sizeof(message->proof)) == 0) ||
        announced_under(export, message->proof);
    return has_key ? export : NULL;
}

/* Before a message is read. An ATTACH that was read and not recorded would let a revoke succeed
 * wrongly. */
static bool holders_reserve_attachment(void)
{
    if (!exports.spare_attachment)
        exports.spare_attachment = malloc(sizeof(struct attachment));
    return exports.spare_attachment != NULL;
}

static void client_attach(struct client *client, const struct wire_message *message)
{
    client->id = message->sender;
    presence_peer_has_page(&client->peer);
    if ((message->first & WIRE_INTRODUCE) && !client->introduced) {
        client->introduced = true;
        command_line_send(client->peer.channel.fd);
    }
    if ((message->first & WIRE_WANTS_RING) && !client->ring_offered) {
        client->ring_offered = true;
        ring_offer(&client->ring, client->peer.channel.fd);
    }
    struct export *export = holders_find_export(message);
    if (!export || export->state != EXPORT_LIVE)
        client_send_ended(client, message->slot, message->serial, export && export->awaited);
    if (export) {
        attachment_add(exports.spare_attachment, export, client, message->serial);
        exports.spare_attachment = NULL;
    }
}

static void client_update_attachment(struct client *client, const struct wire_message *message)
{
    struct wire_message overtaken; /* it was put in the ring after we last read that */
    if (ring_take_early(&client->ring, message->serial, &overtaken))
        client_attach(client, &overtaken);
    struct attachment *attachment = attachment_find(client, message->serial);
    uint32_t closure = message->first;
    if (!attachment || attachment->export->slot != message->slot)
        return;
    if (message->header.type == WIRE_DETACH)
        attachment_remove(attachment);
    else if (message->header.type == WIRE_IN_USE && closure == BACKEND_CLOSE_LEAKED)
        attachment_update(attachment, HOLDER_LEAKED, closure);
    else if (message->header.type == WIRE_IN_USE)
        attachment_update(attachment, closure ? HOLDER_PINNED : HOLDER_IN_USE, closure);
    else if (attachment->state == HOLDER_SILENT)
        attachment_update(attachment, HOLDER_LATER, 0);
}

static void client_set_backlogged(struct client *client, bool backlogged)
{
    exports.backlogged_clients += (unsigned)(backlogged - client->backlogged);
    client->backlogged = backlogged;
}

static void client_clear_request(struct client *client)
{
    if (client->request.header.type)
        DL_DELETE2(exports.requests, client, request_prev, request_next);
    client->request.header.type = 0;
}

static void client_handle(struct client *client, const struct wire_message *message)
{
    switch (message->header.type) {
    case WIRE_ATTACH:
        client_attach(client, message);
        break;
    case WIRE_DETACH:
    case WIRE_IN_USE:
    case WIRE_LATER:
        client_update_attachment(client, message);
        break;
    case WIRE_BACKLOG:
        client_set_backlogged(client, message->first != 0);
        break;
    case WIRE_FETCH:
    case WIRE_STATUS:
    case WIRE_TRIM:
        client_clear_request(client);
        client->request = *message;
        DL_APPEND2(exports.requests, client, request_prev, request_next);
        break;
    default:
        break;
    }
}

static void client_release(struct client *client)
{
    if (--client->refs > 0)
        return;
    presence_peer_close(&client->peer);
    free(client);
}

static void client_disconnect(struct client *client)
{
    while (client->attachments)
        attachment_remove(CONTAINER_OF(client->attachments, struct attachment, node));
    client_clear_request(client);
    client_set_backlogged(client, false);
    if (client->id)
        sweep_soon(client->id);
    channel_silence(&client->peer.channel);
    ring_close(&client->ring);
    DL_DELETE(exports.clients, client);
    client_release(client);
}

static bool client_read_ring(struct client *client)
{
    for (int i = 0; i < RING_CELLS && ring_has_message(&client->ring); i++) {
        if (!holders_reserve_attachment())
            return false;
        struct wire_message message;
        ring_take(&client->ring, &message);
        if (wire_is(message.header, WIRE_ATTACH))
            client_attach(client, &message);
    }
    return true;
}

bool holders_read_rings(void)
{
    bool complete = true;
    for (struct client *client = exports.clients; client; client = client->next)
        complete &= client_read_ring(client);
    return complete;
}

/* False if a shortage has made it leave messages unread. May free the client. */
static bool client_read(struct client *client, int most)
{
    channel_flush(&client->peer.channel);
    (void)client_read_ring(client); /* makes room, if that is why the holder has used the socket */
    for (int i = 0; i < most; i++) {
        struct wire_message message;
        enum channel_event event = holders_reserve_attachment()
                                       ? channel_read(&client->peer.channel, &message)
                                       : CHANNEL_FAILED;
        if (event == CHANNEL_GONE)
            client_disconnect(client);
        if (event != CHANNEL_MESSAGE)
            return event != CHANNEL_FAILED;
        client_handle(client, &message);
    }
    return true;
}

/* False if a shortage has made it leave connections waiting. */
static bool holders_accept(void)
{
    for (int i = 0; i < CHANNEL_BURST; i++) {
        if (!exports.spare_client)
            exports.spare_client = calloc(1, sizeof(struct client));
        struct client *client = exports.spare_client;
        int failure = presence_accept(client ? &client->peer : NULL);
        if (failure || !client)
            return failure == EAGAIN;
        client->refs = 1;
        DL_APPEND(exports.clients, client);
        exports.spare_client = NULL;
    }
    return true;
}

static void holders_retry_later(void)
{
    if (!exports.retry_at)
        poller_wake();
    exports.retry_at = clock_after(RETRY_PERIOD);
}

void export_read_holders(void)
{
    void *ready[POLLER_BATCH]; /* NULL is a listening socket */
    bool complete = true;
    exports_lock();
    int count = poller_collect(POLLER_OWNER, ready);
    for (int i = 0; i < count; i++) {
        if (ready[i])
            complete &=
                client_read(CONTAINER_OF(ready[i], struct client, peer.channel), POLLER_BATCH);
        else if (!holders_accept())
            holders_retry_later();
    }
    exports_unlock();
    if (!complete)
        (void)clock_pause(CLOCK_NEVER); /* the socket stays ready, so this would spin */
}

static bool holders_read_all(void)
{
    void *ready[POLLER_BATCH];
    int count = poller_collect(POLLER_OWNER, ready);
    bool complete = holders_read_rings();
    if (count >= 0 && count < POLLER_BATCH) {
        for (int i = 0; i < count; i++)
            if (ready[i])
                complete &=
                    client_read(CONTAINER_OF(ready[i], struct client, peer.channel), CHANNEL_BURST);
        return complete;
    }
    struct client *client;
    struct client *next;
    DL_FOREACH_SAFE (exports.clients, client, next)
        complete &= client_read(client, CHANNEL_BURST);
    return complete;
}

void holders_confirm(void)
{
    bool complete = holders_accept();
    if (!complete && fd_are_lost())
        return;
    complete &= holders_read_all();
    if (complete)
        exports.retry_at = 0;
    else
        holders_retry_later();
    if (complete && exports.backlogged_clients == 0)
        exports_start_draining();
    if (exports.requests)
        poller_wake();
}

static void client_answer(struct client *client, void (*answer)(int, const struct wire_message *))
{
    struct wire_message request = client->request;
    client_clear_request(client);
    client->refs++;
    int fd = client->peer.channel.fd;
    struct export *export =
        request.header.type == WIRE_FETCH ? holders_find_export(&request) : NULL;
    if (export && export->state == EXPORT_LIVE) {
        export_pin(export);
        struct driver_call call;
        exports_begin_driver_call(&call, export->node.start, export->node.end);
        parts_send(fd, &request, &export->memory, &export->share);
        exports_end_driver_call(&call);
        export_unpin(export);
    } else {
        pthread_mutex_unlock(&exports.lock);
        if (request.header.type == WIRE_FETCH)
            parts_send(fd, &request, NULL, NULL);
        else
            answer(fd, &request);
        exports_lock();
    }
    client_release(client);
}

uint64_t export_serve(uint64_t now, void (*answer)(int fd, const struct wire_message *request))
{
    exports_lock();
    /* One at a time, so that many holders of many chunks cannot hold up the monitors. */
    if (exports.requests)
        client_answer(exports.requests, answer);
    uint64_t due = monitor_serve(now, holders_read_rings);
    if (exports.retry_at ? now >= exports.retry_at : exports.ending != NULL)
        holders_confirm();
    due = exports.requests ? now : clock_earlier(due, exports.retry_at ? exports.retry_at : due);
    exports_unlock();
    return clock_earlier(due, presence_serve(now));
}

bool export_begin_exit(void)
{
    if (!presence_remove() || !process_lock_for_exit(&exports.lock))
        return false;
    pthread_mutex_unlock(&exports.lock);
    return true;
}

struct export_totals export_totals(void)
{
    exports_lock();
    struct export_totals totals = exports.totals;
    exports_unlock();
    return totals;
}
