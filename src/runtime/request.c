/* try_acquire leaves a wait for the owner to a thread of ours, as an open request. Each owner has
 * one such thread at most, so a stopped one delays no other. */
#include "base/error.h"
#include "base/fork.h"
#include "base/process.h"
#include "base/settings.h"
#include "ipc/poller.h"
#include "runtime/runtime.h"

#include <stdlib.h>

enum {
    MOST_WORKERS = 16
};
/* A result waits IPCCACHE_TIMEOUT for its caller, within these bounds. */
#define SHORTEST_LIFE CLOCK_SECOND
#define LONGEST_LIFE (60 * CLOCK_SECOND)

struct request_key {
    struct hash128 export_key;
    uint64_t device, context_token;
};

/* What becomes of the result of a request that is running. */
enum request_fate {
    REQUEST_WANTED,    /* it waits for its caller */
    REQUEST_CANCELLED, /* it is an ordinary idle mapping */
    REQUEST_TRIMMED,   /* it is closed */
};

struct open_request {
    struct request_key key;
    struct import_request wanted;
    struct import_attempt attempt;
    struct open_request *prev, *next; /* in its owner's queue, then in requests.finished */
    struct request_queue *queue;      /* NULL once a thread has taken it */
    enum request_fate fate;
    uint64_t expires; /* 0 until it has finished */
    ipccache_status_t status;
    struct error error;
    UT_hash_handle hh;
};

struct request_queue {
    uint64_t owner;
    struct open_request *waiting;
    bool running;
    struct request_queue *prev, *next;
};

static struct {
    pthread_mutex_t lock; /* guards the rest; comes before the cache's lock */
    struct open_request *by_key, *finished;
    struct request_queue *queues;
    unsigned workers;
} requests;
FORK_ZEROES(requests);

static void request_free(struct open_request *request)
{
    HASH_DELETE(hh, requests.by_key, request);
    if (request->queue)
        DL_DELETE(request->queue->waiting, request);
    else if (request->expires)
        DL_DELETE(requests.finished, request);
    free(request);
}

uint64_t requests_expire(uint64_t now)
{
    pthread_mutex_lock(&requests.lock);
    while (requests.finished && requests.finished->expires <= now) {
        import_abandon(&requests.finished->wanted, true);
        request_free(requests.finished);
    }
    uint64_t due = requests.finished ? requests.finished->expires : CLOCK_NEVER;
    pthread_mutex_unlock(&requests.lock);
    return due;
}

/* One that is running cannot be stopped, so it comes here again when it has finished. */
static void request_give_up(struct open_request *request, enum request_fate fate)
{
    request->fate = fate > request->fate ? fate : request->fate;
    if (request->expires)
        import_abandon(&request->wanted, request->fate != REQUEST_TRIMMED);
    if (request->expires || request->queue)
        request_free(request);
}

static void request_finish(struct open_request *request, ipccache_status_t status)
{
    /* With AGAIN the back end has left the rest to the caller. */
    request->status = status == IPCCACHE_ERR_AGAIN ? IPCCACHE_SUCCESS : status;
    request->error = *error_last();
    uint64_t life = clock_earlier(settings_get(SETTING_TIMEOUT), LONGEST_LIFE);
    request->expires = clock_after(life > SHORTEST_LIFE ? life : SHORTEST_LIFE);
    if (!requests.finished)
        poller_wake();
    DL_APPEND(requests.finished, request);
    if (request->fate == REQUEST_TRIMMED) /* it may have imported a pool since the trim */
        backend_forget(request->wanted.backend, request->wanted.locator.owner, false);
    if (request->fate != REQUEST_WANTED)
        request_give_up(request, request->fate);
}

/* After a timeout the whole queue is dropped. The callers that still care make their requests
 * again, so how long to go on is their choice. */
static void request_run_queue(struct request_queue *queue)
{
    ipccache_status_t status = IPCCACHE_SUCCESS;
    for (struct open_request *request; (request = queue->waiting) != NULL;) {
        DL_DELETE(queue->waiting, request);
        request->queue = NULL;
        pthread_mutex_unlock(&requests.lock);
        if (status != IPCCACHE_ERR_TIMEOUT)
            status = import_acquire(&request->wanted, &request->attempt, NULL);
        pthread_mutex_lock(&requests.lock);
        if (status == IPCCACHE_ERR_TIMEOUT)
            request_free(request);
        else
            request_finish(request, status);
    }
}

/* Of the queues that no thread has taken, the one that has waited longest. */
static struct request_queue *request_take_queue(void)
{
    struct request_queue *queue;
    DL_SEARCH_SCALAR(requests.queues, queue, running, false);
    if (queue)
        queue->running = true;
    return queue;
}

static void *request_work(void *arg)
{
    pthread_mutex_lock(&requests.lock);
    for (struct request_queue *queue = request_take_queue(); queue;) {
        request_run_queue(queue);
        struct request_queue *done = queue;
        queue = request_take_queue();
        DL_DELETE(requests.queues, done);
        free(done);
    }
    requests.workers--;
    pthread_mutex_unlock(&requests.lock);
    return arg;
}

static ipccache_status_t request_get_queue(uint64_t owner, struct request_queue **queue)
{
    DL_SEARCH_SCALAR(requests.queues, *queue, owner, owner);
    if (*queue)
        return IPCCACHE_SUCCESS;
    ipccache_status_t status = requests.workers < MOST_WORKERS
                                   ? process_thread("ipccache-open", request_work, NULL)
                                   : IPCCACHE_ERR_BUSY;
    requests.workers += status == IPCCACHE_SUCCESS;
    if (requests.workers == 0)
        return status;
    *queue = calloc(1, sizeof(**queue));
    if (!*queue)
        return error_no_memory();
    (*queue)->owner = owner;
    DL_APPEND(requests.queues, *queue);
    return IPCCACHE_SUCCESS;
}

static struct request_key request_key_of(const struct import_request *wanted)
{
    return (struct request_key){wanted->key, (uint64_t)wanted->ctx.device, wanted->ctx.token};
}

static struct open_request *request_find(const struct request_key *key)
{
    struct open_request *request;
    HASH_FIND(hh, requests.by_key, key, sizeof(*key), request);
    return request;
}

static ipccache_status_t request_under_way(void)
{
    return error_set(IPCCACHE_ERR_AGAIN, "waiting for the owner; call again");
}

/* AGAIN means that it is queued. */
static ipccache_status_t request_submit(const struct import_request *wanted,
                                        const struct request_key *key)
{
    if (request_find(key)) /* another thread has been quicker */
        return request_under_way();
    struct request_queue *queue;
    ipccache_status_t status = request_get_queue(wanted->locator.owner, &queue);
    if (!queue)
        return status;
    struct open_request *request = calloc(1, sizeof(*request));
    if (!request)
        return error_no_memory();
    request->key = *key;
    request->wanted = *wanted;
    request->attempt.limit.may_wait = true;
    HASH_ADD(hh, requests.by_key, key, sizeof(*key), request);
    if (!HASH_ADDED(hh, request)) {
        free(request);
        return error_no_memory();
    }
    request->queue = queue;
    DL_APPEND(queue->waiting, request);
    return request_under_way();
}

/* AGAIN while the request runs, and its failure once; else SUCCESS. */
static ipccache_status_t request_collect(struct open_request *request, bool *fetched)
{
    request->fate = REQUEST_WANTED; /* whoever gave it up, this caller has not */
    if (!request->expires)
        return request_under_way();
    ipccache_status_t status = request->status;
    if (status != IPCCACHE_SUCCESS)
        error_restore(&request->error);
    *fetched = request->attempt.fetched;
    request_free(request);
    return status;
}

ipccache_status_t request_try(const struct import_request *wanted, ipccache_ref_t *ref)
{
    struct request_key key = request_key_of(wanted);
    struct import_attempt attempt = {0};
    pthread_mutex_lock(&requests.lock);
    struct open_request *request = request_find(&key);
    bool collected = request != NULL;
    ipccache_status_t status =
        collected ? request_collect(request, &attempt.fetched) : IPCCACHE_SUCCESS;
    pthread_mutex_unlock(&requests.lock);
    if (status != IPCCACHE_SUCCESS)
        return status;

    status = import_acquire(wanted, &attempt, ref);
    if (status != IPCCACHE_SUCCESS && collected)
        import_abandon(wanted, true);
    if (status != IPCCACHE_ERR_AGAIN || !attempt.limit.for_owner)
        return status;
    pthread_mutex_lock(&requests.lock);
    status = request_submit(wanted, &key);
    pthread_mutex_unlock(&requests.lock);
    return status;
}

void request_cancel(const struct import_request *wanted)
{
    struct request_key key = request_key_of(wanted);
    pthread_mutex_lock(&requests.lock);
    struct open_request *request = request_find(&key);
    if (request)
        request_give_up(request, REQUEST_CANCELLED);
    pthread_mutex_unlock(&requests.lock);
}

void requests_trim_owner(uint64_t owner)
{
    struct open_request *request;
    struct open_request *next;
    pthread_mutex_lock(&requests.lock);
    HASH_ITER (hh, requests.by_key, request, next)
        if (request->wanted.locator.owner == owner)
            request_give_up(request, REQUEST_TRIMMED);
    pthread_mutex_unlock(&requests.lock);
}
