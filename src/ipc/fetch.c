/* The holder's side of FETCH and PARTS. */
#include "ipc/fetch.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/packet.h"
#include "base/process.h"
#include "base/range_tree.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>

/* An owner at its limit of fds cannot even accept us, so it says so in its page. We believe that
 * after several looks in a row, since a rush of connections passes. */
#define LOOK_PERIOD (100 * CLOCK_MS)
enum {
    FULL_LOOKS = 5
};

/* Made at the first question, which most opens never ask. */
struct fetch_connection {
    int fd;
    uint32_t next, left; /* parts within `answer` */
    int next_fd;
    struct wire_message question;     /* the latest; `first` is the next part to ask for */
    bool asked;                       /* its answer has yet to be read */
    const struct backend_chunk *list; /* NULL unless the owner has listed its chunks */
    size_t list_count;
    struct packet_fds fds;
    struct wire_parts answer;
};

static ipccache_status_t fetch_failed(struct fetch *fetch, int failure)
{
    if (dir_absent(failure) || failure == EPIPE || failure == ECONNRESET)
        return error_driver(IPCCACHE_ERR_UNREACHABLE, failure,
                            "the owner is gone, or its socket has been deleted");
    ipccache_status_t status = error_system(failure, "cannot get the memory from its owner");
    fetch->starved = status == IPCCACHE_ERR_NO_RESOURCES;
    return status;
}

static ipccache_status_t fetch_gave_up(const struct fetch *fetch)
{
    return wait_gave_up(fetch->limit, "the owner, which may be stopped");
}

static ipccache_status_t fetch_connect(struct fetch *fetch)
{
    struct fetch_connection *connection = fetch->connection = calloc(1, sizeof(*connection));
    if (!connection)
        return error_no_memory();
    connection->question =
        (struct wire_message){.header = wire_header(WIRE_FETCH),
                              .slot = fetch->locator.slot,
                              .sender = process_id(),
                              .tag = fetch->locator.tag,
                              .proof = {fetch->proof.word[0], fetch->proof.word[1]}};
    while ((connection->fd = dir_connect(fetch->locator.owner)) < 0) {
        if (errno != EAGAIN)
            return fetch_failed(fetch, errno);
        if (!clock_pause(fetch->limit->deadline))
            return fetch_gave_up(fetch);
    }
    int pid;
    int failure = packet_peer(connection->fd, &pid);
    return failure ? fetch_failed(fetch, failure) : IPCCACHE_SUCCESS;
}

static bool fetch_is_sound(const struct fetch_connection *connection, size_t size)
{
    const struct wire_parts *answer = &connection->answer;
    size_t parts_at = offsetof(struct wire_parts, parts);
    if (size < parts_at || !wire_is(answer->header, WIRE_PARTS) ||
        answer->count > connection->question.count ||
        answer->count > (size - parts_at) / sizeof(struct wire_part))
        return false;
    int fd_count = 0;
    for (uint32_t i = 0; i < answer->count; i++)
        fd_count += answer->parts[i].has_fd != 0;
    return fd_count == connection->fds.count &&
           (answer->count > 0 || answer->status != IPCCACHE_SUCCESS);
}

static ipccache_status_t fetch_await_answer(const struct fetch *fetch)
{
    uint64_t deadline = fetch->limit->deadline;
    for (int times_full = 0; times_full < FULL_LOOKS;) {
        if (packet_wait(fetch->connection->fd, POLLIN,
                        clock_earlier(deadline, clock_after(LOOK_PERIOD))))
            return IPCCACHE_SUCCESS;
        if (clock_now() >= deadline)
            return fetch_gave_up(fetch);
        times_full = fetch->link->view.page->full ? times_full + 1 : 0;
    }
    return error_set(IPCCACHE_ERR_NO_RESOURCES,
                     "the owner, process %d, has no file descriptor left for another connection; "
                     "raise its ulimit -n",
                     fetch->link->channel.pid);
}

/* Moves the question on to the next wanted chunks that are adjacent, and gives their number. */
static uint32_t fetch_skip_to_wanted(struct fetch_connection *connection)
{
    uint32_t *first = &connection->question.first;
    while (*first < connection->list_count && !connection->list[*first].wanted)
        ++*first;
    uint32_t count = 0;
    while (count < WIRE_MAX_PARTS && *first + count < connection->list_count &&
           connection->list[*first + count].wanted)
        count++;
    return count;
}

/* Gives 0 or an errno. */
static int fetch_send(struct fetch *fetch)
{
    struct fetch_connection *connection = fetch->connection;
    struct wire_message *question = &connection->question;
    uint32_t count = fetch->many_parts ? WIRE_MAX_PARTS : 1;
    if (connection->list && (count = fetch_skip_to_wanted(connection)) == 0)
        return ENODATA;
    /* Half of the free fds are left for the back end. */
    if (count > 1 && question->serial != WIRE_IDS_ONLY)
        count = (uint32_t)fd_room(2 * (int)count) / 2;
    question->count = count ? count : 1;
    int failure = packet_send(connection->fd, question, sizeof(*question), NULL);
    connection->asked = !failure;
    return failure;
}

static ipccache_status_t fetch_ask_once(struct fetch *fetch)
{
    struct fetch_connection *connection = fetch->connection;
    struct wire_parts *answer = &connection->answer;
    packet_close_fds(&connection->fds);
    int failure = connection->asked ? 0 : fetch_send(fetch);
    connection->asked = false;
    ipccache_status_t status = failure ? fetch_failed(fetch, failure) : fetch_await_answer(fetch);
    if (status != IPCCACHE_SUCCESS)
        return status;
    ssize_t size = packet_receive(connection->fd, answer, sizeof(*answer), &connection->fds);
    if (size <= 0)
        return fetch_failed(fetch, size < 0 ? errno : EPIPE);
    if (!fetch_is_sound(connection, (size_t)size))
        return error_set(IPCCACHE_ERR_VERSION, "the owner's answer is in an unknown format");
    if (answer->status == IPCCACHE_SUCCESS)
        return IPCCACHE_SUCCESS;
    status = answer->status <= IPCCACHE_ERR_DRIVER ? (ipccache_status_t)answer->status
                                                   : IPCCACHE_ERR_DRIVER;
    return error_driver(status, answer->code, "the owner answers: %.*s", WIRE_TEXT_SIZE,
                        answer->text);
}

static ipccache_status_t fetch_ask(struct fetch *fetch, uint64_t flags)
{
    fetch->limit->for_owner = true;
    if (!fetch->limit->may_wait)
        return fetch_gave_up(fetch);
    ipccache_status_t status = fetch->connection ? IPCCACHE_SUCCESS : fetch_connect(fetch);
    if (status != IPCCACHE_SUCCESS)
        return status;
    struct fetch_connection *connection = fetch->connection;
    connection->question.serial = flags;
    while ((status = fetch_ask_once(fetch)) == IPCCACHE_ERR_AGAIN)
        if (!clock_pause(fetch->limit->deadline))
            return error_set(IPCCACHE_ERR_NO_RESOURCES, "%s", error_last()->text);
    if (status != IPCCACHE_SUCCESS)
        return status;
    connection->left = connection->answer.count;
    connection->question.first += connection->left;
    fetch->received += connection->left;
    connection->next = 0;
    connection->next_fd = 0;
    /* The timeout is for one answer, and thousands of chunks take many. */
    wait_restart(fetch->limit);
    /* The owner makes the next fds while these are imported. If that cannot be asked now, it is
     * asked again when they are needed. */
    if (connection->list)
        (void)fetch_send(fetch);
    return IPCCACHE_SUCCESS;
}

ipccache_status_t fetch_list(struct backend_inventory *inventory, struct backend_chunk *chunks,
                             size_t count)
{
    struct fetch *fetch = CONTAINER_OF(inventory, struct fetch, inventory);
    for (size_t listed = 0;;) {
        ipccache_status_t status = fetch_ask(fetch, WIRE_IDS_ONLY);
        struct fetch_connection *connection = fetch->connection;
        if (status != IPCCACHE_SUCCESS || !connection)
            return status;
        for (uint32_t i = 0; i < connection->left && listed < count; i++, listed++) {
            chunks[listed].size = connection->answer.parts[i].size;
            chunks[listed].id = word_at(connection->answer.parts[i].data, 0);
        }
        connection->left = 0;
        if (listed == count) {
            connection->list = chunks;
            connection->list_count = count;
            connection->question.first = 0;
            return IPCCACHE_SUCCESS;
        }
    }
}

ipccache_status_t fetch_next(struct backend_source *source, struct backend_part *part)
{
    struct fetch *fetch = CONTAINER_OF(source, struct fetch, source);
    ipccache_status_t status =
        fetch->connection && fetch->connection->left > 0 ? IPCCACHE_SUCCESS : fetch_ask(fetch, 0);
    if (status == IPCCACHE_SUCCESS && process_exiting)
        status = gate_closed_error();
    struct fetch_connection *connection = fetch->connection;
    if (status != IPCCACHE_SUCCESS || !connection)
        return status;
    const struct wire_part *sent = &connection->answer.parts[connection->next++];
    connection->left--;
    part->size = sent->size;
    part->fd = sent->has_fd ? connection->fds.fds[connection->next_fd++] : -1;
    memcpy(part->data, sent->data, sizeof(part->data));
    return IPCCACHE_SUCCESS;
}

void fetch_end(struct fetch *fetch)
{
    if (!fetch->connection)
        return;
    packet_close_fds(&fetch->connection->fds);
    fd_close(fetch->connection->fd);
    free(fetch->connection);
}
