/* An acquire that missed. One that may not wait leaves its wait for the owner to a thread of ours,
 * as an open request. Each owner has one such thread at most, so a stopped one delays no other. */
#include "base/fork.h"
#include "import/internal.h"

#include <stdlib.h>

enum {
    MOST_WORKERS = 16
};
/* A result waits IPCCACHE_TIMEOUT for its caller, within these bounds. */
#define SHORTEST_LIFE CLOCK_SECOND
#define LONGEST_LIFE (60 * CLOCK_SECOND)

struct open_request {
    struct key key;
    struct miss miss;
    struct open_request *prev, *next; /* in its owner's queue, then in requests.finished */
    uint64_t expires;                 /* 0 until it has finished */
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
    struct open_request *by_key, *finished;
    struct request_queue *queues;
    unsigned workers;
} requests;
FORK_ZEROES(requests);

static void request_free(struct open_request *request)
{
    HASH_DELETE(hh, requests.by_key, request);
    if (request->expires)
        DL_DELETE(requests.finished, request);
    request->miss.context->users--;
    free(request);
}

uint64_t requests_expire(uint64_t now)
{
    while (requests.finished && requests.finished->expires <= now) {
        miss_abandon(&requests.finished->key);
        request_free(requests.finished);
    }
    return requests.finished ? requests.finished->expires : CLOCK_NEVER;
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
}

/* After a timeout the whole queue is dropped. The callers that still care make their requests
 * again, so how long to go on is their choice. */
static void request_run_queue(struct request_queue *queue)
{
    ipccache_status_t status = IPCCACHE_SUCCESS;
    for (struct open_request *request; (request = queue->waiting) != NULL;) {
        DL_DELETE(queue->waiting, request);
        if (status != IPCCACHE_ERR_TIMEOUT)
            status = miss_run(&request->miss, NULL, NULL);
        if (status == IPCCACHE_ERR_TIMEOUT)
            request_free(request);
        else
            request_finish(request, status);
    }
}

static void *request_work(void *arg)
{
    cache_lock();
    for (struct request_queue *queue;;) {
        DL_SEARCH_SCALAR(requests.queues, queue, running, false);
        if (!queue)
            break;
        queue->running = true;
        request_run_queue(queue);
        DL_DELETE(requests.queues, queue);
        free(queue);
    }
    requests.workers--;
    cache_unlock();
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

static struct open_request *request_find(const struct key *key)
{
    struct open_request *request;
    HASH_FIND(hh, requests.by_key, key, sizeof(*key), request);
    return request;
}

static ipccache_status_t request_submit(const struct miss *miss, const struct key *key)
{
    struct request_queue *queue;
    ipccache_status_t status = request_get_queue(miss->request.locator.owner, &queue);
    if (!queue)
        return status;
    struct open_request *request = calloc(1, sizeof(*request));
    if (!request)
        return error_no_memory();
    request->key = *key;
    request->miss = (struct miss){.request = miss->request,
                                  .context = miss->context,
                                  .limit.may_wait = true,
                                  .background = true};
    HASH_ADD(hh, requests.by_key, key, sizeof(*key), request);
    if (!HASH_ADDED(hh, request)) {
        free(request);
        return error_no_memory();
    }
    miss->context->users++;
    DL_APPEND(queue->waiting, request);
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t request_try(struct miss *miss, struct thread_cache *thread,
                                     ipccache_ref_t *ref)
{
    struct key key = {miss->request.key, miss->context->id};
    (void)requests_expire(clock_now());
    struct open_request *request = request_find(&key);
    if (request && !request->expires)
        return wait_gave_up(&miss->limit, "the owner");
    ipccache_status_t status = IPCCACHE_SUCCESS;
    if (request) {
        status = request->status;
        if (status != IPCCACHE_SUCCESS)
            error_restore(&request->error);
        miss->fetched = request->miss.fetched;
        request_free(request);
    }
    if (status == IPCCACHE_SUCCESS)
        status = miss_run(miss, thread, ref);
    /* Another thread may have submitted the same while the lock was released. */
    if (request_find(&key))
        return status;
    miss_abandon(&key);
    if (status != IPCCACHE_ERR_AGAIN || !miss->limit.for_owner)
        return status;
    status = request_submit(miss, &key);
    return status == IPCCACHE_SUCCESS ? wait_gave_up(&miss->limit, "the owner") : status;
}

ipccache_status_t import_acquire(const struct import_request *request, bool may_wait,
                                 ipccache_ref_t *ref)
{
    struct thread_cache *thread;
    ipccache_status_t status = thread_cache_get(&thread);
    if (status != IPCCACHE_SUCCESS)
        return status;
    struct miss miss = {.request = *request, .limit.may_wait = may_wait};
    cache_lock();
    miss.context = context_get(request->backend, &request->ctx);
    if (miss.context) {
        status = may_wait ? miss_run(&miss, thread, ref) : request_try(&miss, thread, ref);
        miss.context->users--;
    }
    cache_unlock();
    return miss.context ? status : error_no_memory();
}
