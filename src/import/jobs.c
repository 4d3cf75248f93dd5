/* The waits for an owner that try_acquire starts. Each owner has one thread at most, so that a
 * stopped one delays no other's. */
#include "base/process.h"
#include "base/settings.h"
#include "import/internal.h"

#include <stdlib.h>

enum {
    MOST_WORKERS = 16
};
/* A job that leaves no mapping is kept this long, or its caller would just start it again. */
#define OUTCOME_LIFE (60 * CLOCK_SECOND)

struct job {
    struct key key;
    struct miss miss;
    struct job *prev, *next;  /* waiting, or ended */
    ipccache_status_t status; /* AGAIN until it has ended */
    struct error error;
    uint64_t expires;
    UT_hash_handle hh;
};

/* The jobs that wait for one owner. */
struct errand {
    uint64_t owner;
    struct job *waiting;
    bool running;
    struct errand *prev, *next;
};

static void free_job(struct job *job)
{
    HASH_DELETE(hh, cache.jobs, job);
    if (job->status != IPCCACHE_ERR_AGAIN)
        DL_DELETE(cache.ended_jobs, job);
    free(job);
}

static void run_job(struct job *job)
{
    ipccache_status_t status = miss_run(&job->miss, NULL, NULL);
    /* After a timeout the next try starts again: how long to go on is the caller's choice. */
    if (status == IPCCACHE_SUCCESS || status == IPCCACHE_ERR_TIMEOUT) {
        free_job(job);
        return;
    }
    /* With AGAIN the back end has left the rest to the caller. */
    job->status = status == IPCCACHE_ERR_AGAIN ? IPCCACHE_SUCCESS : status;
    job->error = *error_last();
    job->expires = clock_after(OUTCOME_LIFE);
    DL_APPEND(cache.ended_jobs, job);
}

static void *work(void *arg)
{
    (void)arg;
    cache_lock();
    for (struct errand *errand = cache.errands; errand;) {
        if (errand->running) {
            errand = errand->next;
            continue;
        }
        errand->running = true;
        while (errand->waiting) {
            struct job *jobs = errand->waiting;
            errand->waiting = NULL;
            struct job *job;
            struct job *next;
            DL_FOREACH_SAFE (jobs, job, next)
                run_job(job);
        }
        DL_DELETE(cache.errands, errand);
        free(errand);
        errand = cache.errands;
    }
    cache.workers--;
    cache_unlock();
    return NULL;
}

static ipccache_status_t get_errand(uint64_t owner, struct errand **errand)
{
    DL_SEARCH_SCALAR(cache.errands, *errand, owner, owner);
    if (*errand)
        return IPCCACHE_SUCCESS;
    *errand = calloc(1, sizeof(**errand));
    if (!*errand)
        return error_no_memory();
    ipccache_status_t status = cache.workers < MOST_WORKERS
                                   ? process_thread("ipccache-open", work, NULL)
                                   : IPCCACHE_ERR_BUSY;
    cache.workers += status == IPCCACHE_SUCCESS;
    if (cache.workers == 0) {
        free(*errand);
        return status;
    }
    (*errand)->owner = owner;
    DL_APPEND(cache.errands, *errand);
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t under_way(void)
{
    return error_set(IPCCACHE_ERR_AGAIN, "waiting for the owner; call again");
}

ipccache_status_t jobs_start(struct miss *miss)
{
    ipccache_status_t status = jobs_collect(miss); /* another thread may have been quicker */
    if (status != IPCCACHE_SUCCESS)
        return status;
    struct errand *errand;
    status = get_errand(miss->request.locator.owner, &errand);
    if (status != IPCCACHE_SUCCESS)
        return status;
    struct job *job = calloc(1, sizeof(*job));
    if (!job)
        return error_no_memory();
    job->key = (struct key){miss->request.key, miss->place};
    job->miss = (struct miss){
        .request = miss->request, .place = miss->place, .may_wait = true, .background = true};
    job->status = IPCCACHE_ERR_AGAIN;
    HASH_ADD(hh, cache.jobs, key, sizeof(job->key), job);
    if (!HASH_ADDED(hh, job)) {
        free(job);
        return error_no_memory();
    }
    DL_APPEND(errand->waiting, job);
    return under_way();
}

ipccache_status_t jobs_collect(struct miss *miss)
{
    struct key key = {miss->request.key, miss->place};
    struct job *job;
    struct job *next;
    DL_FOREACH_SAFE (cache.ended_jobs, job, next) {
        if (job->expires >= clock_now())
            break;
        free_job(job);
    }
    HASH_FIND(hh, cache.jobs, &key, sizeof(key), job);
    if (!job)
        return IPCCACHE_SUCCESS;
    ipccache_status_t status = job->status;
    if (status == IPCCACHE_ERR_AGAIN)
        return under_way();
    if (status != IPCCACHE_SUCCESS)
        error_restore(&job->error);
    miss->fetched = job->miss.fetched;
    free_job(job);
    return status;
}
