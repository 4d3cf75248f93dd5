/* The driver's open, and the parts that it asks the owner for. They come over a connection of this
 * miss's own, so no other thread is involved, and closing it drops whatever is still in flight. */
#include "base/fd.h"
#include "base/packet.h"
#include "base/process.h"
#include "base/settings.h"
#include "import/internal.h"

#include <errno.h>
#include <poll.h>

#define LOOK_PERIOD (100 * CLOCK_MS)
enum {
    FULL_LOOKS = 5
}; /* in a row, since a rush of connections passes */

struct fetch {
    struct backend_source source;
    struct miss *miss;
    int fd;
    uint32_t asked;      /* parts received so far */
    uint32_t next, left; /* within the last answer */
    int next_fd;
    bool starved; /* of descriptors or memory */
    struct packet_fds fds;
    struct wire_parts answer;
};

static ipccache_status_t failed(struct fetch *fetch, int failure)
{
    if (dir_absent(failure) || failure == EPIPE || failure == ECONNRESET)
        return error_driver(IPCCACHE_ERR_UNREACHABLE, failure,
                            "the owner is gone, or its socket has been deleted");
    ipccache_status_t status = error_system(failure, "cannot get the memory from its owner");
    fetch->starved = status == IPCCACHE_ERR_NO_RESOURCES;
    return status;
}

static ipccache_status_t silent(const struct fetch *fetch)
{
    return miss_gave_up(fetch->miss, "the owner, which may be stopped");
}

static ipccache_status_t connect_owner(struct fetch *fetch)
{
    while ((fetch->fd = dir_connect(fetch->miss->request.locator.owner)) < 0) {
        if (errno != EAGAIN)
            return failed(fetch, errno);
        if (!clock_pause(fetch->miss->deadline))
            return silent(fetch);
    }
    int pid;
    int failure = packet_peer(fetch->fd, &pid);
    return failure ? failed(fetch, failure) : IPCCACHE_SUCCESS;
}

static bool is_sound(const struct fetch *fetch, size_t size)
{
    const struct wire_parts *answer = &fetch->answer;
    size_t parts_at = offsetof(struct wire_parts, parts);
    if (size < parts_at || !wire_is(answer->header, WIRE_PARTS) ||
        answer->count > (size - parts_at) / sizeof(struct wire_part))
        return false;
    int fd_count = 0;
    for (uint32_t i = 0; i < answer->count; i++)
        fd_count += answer->parts[i].has_fd != 0;
    return fd_count == fetch->fds.count &&
           (answer->count > 0 || answer->status != IPCCACHE_SUCCESS);
}

/* An owner at its limit of descriptors cannot even accept us, so it says so in its page. */
static ipccache_status_t await_answer(const struct fetch *fetch)
{
    const struct miss *miss = fetch->miss;
    for (int times_full = 0; times_full < FULL_LOOKS;) {
        if (packet_wait(fetch->fd, POLLIN, clock_earlier(miss->deadline, clock_after(LOOK_PERIOD))))
            return IPCCACHE_SUCCESS;
        if (clock_now() >= miss->deadline)
            return silent(fetch);
        times_full = miss->name->owner->page->full ? times_full + 1 : 0;
    }
    return error_set(IPCCACHE_ERR_NO_RESOURCES,
                     "the owner, process %d, has no file descriptor left for another connection; "
                     "raise its ulimit -n",
                     miss->name->owner->channel.pid);
}

static ipccache_status_t ask_once(struct fetch *fetch)
{
    const struct import_request *request = &fetch->miss->request;
    packet_close_fds(&fetch->fds);
    /* Most memory has one part. The back end may want a descriptor or two of its own. */
    int room = request->kind == IPCCACHE_KIND_VMM ? fd_room(2 * WIRE_MAX_PARTS) / 2 : 1;
    struct wire_message question = {.header = wire_header(WIRE_FETCH),
                                    .slot = request->locator.slot,
                                    .sender = process_id(),
                                    .tag = request->locator.tag,
                                    .proof = {request->key.word[0], request->key.word[1]},
                                    .first = fetch->asked,
                                    .count = room > 1 ? (uint32_t)room : 1};
    int failure = packet_send(fetch->fd, &question, sizeof(question), NULL);
    if (failure)
        return failed(fetch, failure);
    ipccache_status_t waited = await_answer(fetch);
    if (waited != IPCCACHE_SUCCESS)
        return waited;
    ssize_t size = packet_receive(fetch->fd, &fetch->answer, sizeof(fetch->answer), &fetch->fds);
    if (size <= 0)
        return failed(fetch, size < 0 ? errno : EPIPE);
    if (!is_sound(fetch, (size_t)size))
        return error_set(IPCCACHE_ERR_VERSION, "the owner's answer is in an unknown format");
    uint32_t status = fetch->answer.status;
    if (status == IPCCACHE_SUCCESS)
        return IPCCACHE_SUCCESS;
    return error_driver(
        status <= IPCCACHE_ERR_DRIVER ? (ipccache_status_t)status : IPCCACHE_ERR_DRIVER,
        fetch->answer.code, "the owner answers: %.*s", WIRE_TEXT_SIZE, fetch->answer.text);
}

static ipccache_status_t ask(struct fetch *fetch)
{
    struct miss *miss = fetch->miss;
    miss->needs_job = true;
    if (!miss->may_wait)
        return silent(fetch);
    ipccache_status_t status = fetch->fd < 0 ? connect_owner(fetch) : IPCCACHE_SUCCESS;
    if (status != IPCCACHE_SUCCESS)
        return status;
    while ((status = ask_once(fetch)) == IPCCACHE_ERR_AGAIN)
        if (!clock_pause(miss->deadline))
            return error_set(IPCCACHE_ERR_NO_RESOURCES, "%s", error_last()->text);
    if (status != IPCCACHE_SUCCESS)
        return status;
    miss->fetched = true;
    fetch->asked += fetch->left = fetch->answer.count;
    fetch->next = 0;
    fetch->next_fd = 0;
    /* The timeout is for one answer, and thousands of chunks take many. */
    miss->deadline = clock_after(settings_get(SETTING_TIMEOUT));
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t next_part(struct backend_source *source, struct backend_part *part)
{
    struct fetch *fetch = CONTAINER_OF(source, struct fetch, source);
    ipccache_status_t status = fetch->left > 0 ? IPCCACHE_SUCCESS : ask(fetch);
    if (status == IPCCACHE_SUCCESS && process_exiting)
        status = gate_closed_error();
    if (status != IPCCACHE_SUCCESS)
        return status;
    const struct wire_part *sent = &fetch->answer.parts[fetch->next++];
    fetch->left--;
    part->size = sent->size;
    part->fd = sent->has_fd ? fetch->fds.fds[fetch->next_fd++] : -1;
    memcpy(part->data, sent->data, sizeof(part->data));
    return IPCCACHE_SUCCESS;
}

static enum backend_stage stage_of(const struct miss *miss)
{
    if (miss->background)
        return BACKEND_STAGE_AHEAD;
    return miss->fetched && !miss->may_wait ? BACKEND_STAGE_REST : BACKEND_STAGE_WHOLE;
}

ipccache_status_t fetch_open(struct miss *miss, struct backend_mapping *mapped)
{
    const struct import_request *wanted = &miss->request;
    const struct owner *owner = miss->name->owner;
    /* Not zeroed as a whole: the answer is large, and most misses never ask for one. */
    struct fetch fetch;
    memset(&fetch, 0, offsetof(struct fetch, answer));
    fetch.source.next = next_part;
    fetch.miss = miss;
    fetch.fd = -1;
    struct backend_request request = {
        .ctx = &miss->place->where,
        .handle = wanted->handle,
        .handle_size = wanted->handle_size,
        .size = wanted->size,
        .uuid = wanted->native ? NULL : wanted->uuid,
        .owner = wanted->locator.owner,
        .owner_pid = owner ? owner->channel.pid : 0,
        .source = owner ? &fetch.source : NULL,
        .owner_features = owner ? owner->page->features : 0,
        .stage = stage_of(miss),
    };
    if (!gate_enter())
        return gate_closed_error();
    ipccache_status_t status = mapped->kind->open(&request, mapped, &miss->refusal);
    gate_leave();
    packet_close_fds(&fetch.fds);
    fd_close(fetch.fd);
    if (fetch.starved)
        miss->refusal = BACKEND_REFUSED_FULL;
    return status;
}
