/* Debian's UCX, unmodified, sends device memory over rocm_ipc: under `ipccache run`, and as it
 * comes. Whether memory is mapped or has come back is asked of the simulated kernel driver. */
#include "kfdsim/control.h"
#include "preload/program.h"

#include <stdio.h>
#include <string.h>

enum {
    LARGE = 512 * MIB, /* far more than queues take; only touched pages cost memory */
    MESSAGE = 256 * KIB,
    ODD_SIZE = MESSAGE + 1000,
    MESSAGES = 100,
    ADDRESS_SIZE = 2048
};

/* ---- What these tests use of UCP's stable interface, so that they need no header ---- */

enum {
    UCP_FEATURES_FIELD = 1,
    UCP_TAG_FEATURE = 1,
    UCP_ADDRESS_FIELD = 1,
    UCP_IN_PROGRESS = 1,
    UCP_LAST_ERROR = -100
};

/* Each struct of parameters starts with a mask of the fields that are set, and we set the first. */
struct ucp_parameters {
    uint64_t mask, first;
    uint64_t unset[62];
};

int8_t ucp_init_version(unsigned major, unsigned minor, const struct ucp_parameters *parameters,
                        const void *config, void **context);
void ucp_cleanup(void *context);
int8_t ucp_worker_create(void *context, const struct ucp_parameters *parameters, void **worker);
void ucp_worker_destroy(void *worker);
int8_t ucp_worker_get_address(void *worker, void **address, size_t *size);
void ucp_worker_release_address(void *worker, void *address);
unsigned ucp_worker_progress(void *worker);
int8_t ucp_ep_create(void *worker, const struct ucp_parameters *parameters, void **endpoint);
void *ucp_tag_send_nbx(void *endpoint, const void *buffer, size_t size, uint64_t tag,
                       const struct ucp_parameters *parameters);
void *ucp_tag_recv_nbx(void *worker, void *buffer, size_t size, uint64_t tag, uint64_t mask,
                       const struct ucp_parameters *parameters);
int8_t ucp_request_check_status(void *request);
void ucp_request_free(void *request);

/* ---- A rank ---- */

static const struct ucp_parameters defaults;
static void *context, *worker, *endpoint, *buffer;

struct address {
    char bytes[ADDRESS_SIZE];
};

static void rank_start(void *own)
{
    const struct ucp_parameters features = {.mask = UCP_FEATURES_FIELD, .first = UCP_TAG_FEATURE};
    expect_zero(ucp_init_version(1, 19, &features, NULL, &context));
    expect_zero(ucp_worker_create(context, &defaults, &worker));
    void *address;
    size_t size;
    expect_zero(ucp_worker_get_address(worker, &address, &size));
    expect_range(size, 1, ADDRESS_SIZE);
    memcpy(own, address, size);
    ucp_worker_release_address(worker, address);
}

static void rank_connect(void *address)
{
    const struct ucp_parameters remote = {.mask = UCP_ADDRESS_FIELD, .first = (uintptr_t)address};
    expect_zero(ucp_ep_create(worker, &remote, &endpoint));
}

static void rank_wait(void *request)
{
    expect((uintptr_t)request < (uintptr_t)UCP_LAST_ERROR);
    if (!request)
        return;
    eventually(ucp_worker_progress(worker) == 0 &&
               ucp_request_check_status(request) != UCP_IN_PROGRESS);
    expect_zero(ucp_request_check_status(request));
    ucp_request_free(request);
}

static void rank_alloc(void *size)
{
    buffer = memory_alloc(*(size_t *)size, MEMORY_DEVICE);
}

static void rank_free(void *unused)
{
    (void)unused;
    memory_free(buffer);
}

static void rank_send(void *seed)
{
    memory_fill(buffer, MESSAGE, *(unsigned *)seed, 0);
    rank_wait(ucp_tag_send_nbx(endpoint, buffer, MESSAGE, 1, &defaults));
}

static void rank_receive(void *seed)
{
    rank_wait(ucp_tag_recv_nbx(worker, buffer, MESSAGE, 1, 1, &defaults));
    expect_pattern(buffer, MESSAGE, *(unsigned *)seed, 0);
}

static void rank_stop(void *unused)
{
    (void)unused;
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
}

static void count_imports(void *count)
{
    *(size_t *)count = kfdsim_find()->foreign_buffers();
}

/* ---- The job ---- */

struct job {
    struct peer *sender, *receiver;
};

static struct job job_start(struct peer *sender, struct peer *receiver)
{
    struct address first;
    struct address second;
    peer_call(sender, rank_start, &first);
    peer_call(receiver, rank_start, &second);
    peer_call(sender, rank_connect, &second);
    peer_call(receiver, rank_connect, &first);
    peer_call(receiver, rank_alloc, &(size_t){BLOCK});
    return (struct job){sender, receiver};
}

/* From a new allocation, which stays. Each message has other bytes. */
static void job_send(const struct job *job, size_t allocation, unsigned messages)
{
    static unsigned seeds;
    peer_call(job->sender, rank_alloc, &allocation);
    for (unsigned i = 0; i < messages; i++) {
        unsigned sent = ++seeds;
        unsigned expected = sent;
        peer_begin(job->sender, rank_send, &sent);
        peer_call(job->receiver, rank_receive, &expected);
        peer_finish(job->sender);
    }
}

static size_t job_imports(const struct job *job)
{
    size_t count = 0;
    peer_call(job->receiver, count_imports, &count);
    return count;
}

static void job_stop(const struct job *job)
{
    peer_run(job->sender, rank_stop);
    peer_run(job->receiver, rank_stop);
}

static int64_t vram_used(void)
{
    return (int64_t)kfdsim_find()->vram_used(0);
}

TEST(messages_hit_and_freed_memory_comes_back, .alone = true)
{
    struct job job = job_start(peer_start(), peer_start());
    job_send(&job, LARGE, MESSAGES);
    ipccache_stats_t seen = stats_of(job.receiver);
    expect_eq(seen.driver_opens, 1);
    expect_range(seen.hits, MESSAGES - 1, 2 * MESSAGES);
    expect_zero(seen.mappings_untracked);
    expect_eq(job_imports(&job), 1);

    int64_t before = vram_used();
    peer_run(job.sender, rank_free);
    eventually(job_imports(&job) == 0 && before - vram_used() > LARGE / 2);
    printf("%d messages: %d hits, %d driver open; %d MiB came back\n", MESSAGES, (int)seen.hits,
           (int)seen.driver_opens, (int)((before - vram_used()) / MIB));
    job_stop(&job);
}

static void expect_freed_memory_stays_pinned(struct job job)
{
    job_send(&job, LARGE, 3);
    int64_t before = vram_used();
    peer_run(job.sender, rank_free);
    expect_eq(job_imports(&job), 1);
    expect(before - vram_used() < LARGE / 2);
    printf("%d MiB came back\n", (int)((before - vram_used()) / MIB));
    job_stop(&job);
    peer_exit(job.receiver); /* UCX has not detached, even now */
}

TEST(ucx_by_itself_pins_freed_memory, .alone = true)
{
    expect_freed_memory_stays_pinned(job_start(plain_peer_start(), plain_peer_start()));
}

TEST(ucx_keeps_its_own_cache_if_the_user_asks_for_that, .alone = true,
     .in.env = {"UCX_ROCM_IPC_CACHE_IPC_HANDLES=y"})
{
    expect_freed_memory_stays_pinned(job_start(peer_start(), peer_start()));
}

TEST(an_address_that_is_allocated_again_sends_its_new_bytes)
{
    struct job job = job_start(peer_start(), peer_start());
    for (int round = 0; round < 10; round++) {
        job_send(&job, round % 3 ? 2 * BLOCK : ODD_SIZE, 2);
        expect_zero(stats_of(job.receiver).mappings_untracked);
        peer_run(job.sender, rank_free);
    }
    eventually(job_imports(&job) == 0);
    job_stop(&job);
}

TEST(a_sender_without_the_library_is_understood)
{
    struct job job = job_start(plain_peer_start(), peer_start());
    job_send(&job, 2 * BLOCK, 3);
    expect(stats_of(job.receiver).driver_opens > 0);
    job_stop(&job);
}
