/* The scenario in which the failing process owns what its partner holds. */
#include "round.h"

struct visit {
    struct shared buffer;
    bool native;
    struct outcome outcome;
};

static ipccache_status_t open_natively(const struct shared *buffer)
{
    void *ptr;
    ipccache_status_t status = ipc_handle_open(&ptr, buffer->handle);
    if (status != IPCCACHE_SUCCESS)
        return status;
    expect_contents(ptr, buffer);
    return ipc_handle_close(ptr);
}

static ipccache_status_t read_and_map(const struct shared *buffer)
{
    ipccache_status_t status = buffer_read(buffer);
    bool has_not_mapped = buffer->kind == MEMORY_PLAIN && buffer_maps(buffer);
    return status == IPCCACHE_SUCCESS && has_not_mapped ? acquire_status(NULL, buffer) : status;
}

static void do_visit(void *arg)
{
    struct visit *visit = arg;
    visit->outcome = outcome_of((visit->native ? open_natively : read_and_map)(&visit->buffer));
}

static struct outcome visit(struct peer *holder, const struct shared *buffer, bool native)
{
    struct visit visit = {.buffer = *buffer, .native = native};
    peer_call(holder, do_visit, &visit);
    return visit.outcome;
}

/* The service thread answers the holder, which then has an idle mapping. */
static void lend(struct peer *holder, struct shared *buffer, bool native)
{
    do {
        attempt(native ? ipc_handle_get(buffer->handle, buffer->ptr)
                       : ipc_handle_export(&buffer->desc, buffer->ptr, BUFFER_SIZE));
    } while (round_forgives(HERE, visit(holder, buffer, native)));
}

static void use_locally(struct shared *buffer)
{
    ipccache_memory_info_t info;
    char bytes[SAMPLE];
    attempt(ipccache_query(&info, sizeof(info), buffer->ptr, BUFFER_SIZE));
    attempt(ipccache_copy(bytes, buffer->ptr, SAMPLE, IPCCACHE_SYNC));
    /* A double's memory is open to the CPU, where a real device's would fault. */
    if (buffer->kind != MEMORY_PLAIN && kit_has(CAP_GPU) && !round_denies(DENIES_RUNTIME))
        expect(info.kind != IPCCACHE_KIND_PLAIN && stats().copies_memcpy == 0);
    expect_pattern(bytes, SAMPLE, buffer->seed, 0);
}

/* The first region makes the export, and the second finds it. A runtime's free hook revokes. */
static void lend_regions(struct peer *holder, struct shared *buffer)
{
    ipccache_region_t *regions[2];
    for (size_t i = 0; i < COUNT_OF(regions); i++)
        attempt(ipccache_register(&regions[i], buffer->ptr, BUFFER_SIZE));
    expect_ok(ipccache_deregister(regions[0]));
    expect_ok(ipc_handle_export_region(&buffer->desc, regions[1], buffer->ptr, BUFFER_SIZE));
    while (round_forgives(HERE, visit(holder, buffer, false)))
        continue;
    (void)ipccache_revoke(buffer->ptr, BUFFER_SIZE, 0);
    expect_status(ipc_handle_export_region(&buffer->desc, regions[1], buffer->ptr, BUFFER_SIZE),
                  IPCCACHE_ERR_STALE);
    attempt(ipccache_reclaim(PATIENCE_MS));
    if (!round_is_untracked())
        expect_zero(stats_of(holder).mappings);
    expect_ok(ipccache_deregister(regions[1]));
}

void play_owner(struct peer *partner, enum memory_kind kind)
{
    struct shared buffer = buffer_plan(kind);
    buffer_alloc(&buffer);
    lend(partner, &buffer, false);
    use_locally(&buffer);
    attempt(ipccache_revoke(buffer.ptr, BUFFER_SIZE, PATIENCE_MS));
    if (!round_is_untracked()) {
        expect_zero(stats_of(partner).mappings);
        expect_status(visit(partner, &buffer, false).status, IPCCACHE_ERR_STALE);
    }

    lend_regions(partner, &buffer);
    lend(partner, &buffer, buffer_has_handle(&buffer));
    lend(partner, &buffer, false);
    buffer_free(&buffer);
    attempt(ipccache_reclaim(PATIENCE_MS));
    if (!round_is_untracked())
        expect_zero(stats_of(partner).mappings);
}
