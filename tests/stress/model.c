/* Mapping the model, asking it, and printing it. */
#include "model.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

const char *const operation_names[OPERATION_COUNT] = {
#define X(name, calm, stormy) #name,
    OPERATIONS(X)
#undef X
};

struct model *model_map(void)
{
    int fd = open(scratch_path("model").text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    expect(fd >= 0);
    expect_zero(ftruncate(fd, sizeof(struct model)));
    void *model = mmap(NULL, sizeof(struct model), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    expect(model != MAP_FAILED);
    close(fd);
    return model;
}

void model_unmap(struct model *model)
{
    expect_zero(munmap(model, sizeof(*model)));
}

void model_vacate(struct model *model, unsigned rank)
{
    for (struct buffer *buffer = model->buffers; buffer < model->buffers + BUFFERS; buffer++) {
        buffer->pins[rank] = buffer->held[rank] = buffer->unseen[rank] = buffer->touched[rank] = 0;
        for (size_t view = 0; view < COUNT_OF(buffer->views[rank]); view++)
            buffer->views[rank][view] = 0;
    }
}

uint64_t model_calls(const struct model *model, unsigned first, unsigned count)
{
    uint64_t calls = 0;
    for (unsigned worker = first; worker < first + count; worker++)
        calls += model->traces[worker].calls;
    return calls;
}

uint64_t model_results(const struct model *model, enum operation operation, unsigned status)
{
    uint64_t count = 0;
    for (unsigned worker = 0; worker < WORKERS; worker++)
        count += model->traces[worker].results[operation][status];
    return count;
}

static const char *status_name(unsigned status)
{
    return status == STATUSES ? "UNDER WAY" : ipccache_status_string((ipccache_status_t)status);
}

void model_print_results(const struct model *model)
{
    for (enum operation operation = 0; operation < OPERATION_COUNT; operation++) {
        fprintf(stderr, "%-16s", operation_names[operation]);
        for (unsigned status = 0; status < STATUSES; status++) {
            uint64_t count = model_results(model, operation, status);
            if (count)
                fprintf(stderr, "  %s: %" PRIu64, status_name(status), count);
        }
        fputc('\n', stderr);
    }
}

void model_print_traces(const struct model *model)
{
    for (unsigned worker = 0; worker < WORKERS; worker++) {
        const struct trace *trace = &model->traces[worker];
        uint64_t calls = trace->calls;
        fprintf(stderr, "rank %u (pid %d) thread %u:", worker / THREADS,
                (int)model->ranks[worker / THREADS].pid, worker % THREADS);
        for (uint64_t call = calls < TRACE ? 0 : calls - TRACE; call < calls; call++)
            fprintf(stderr, " %s(%u) %s;", operation_names[trace->last[call % TRACE].operation],
                    trace->last[call % TRACE].buffer,
                    status_name(trace->last[call % TRACE].status));
        fputc('\n', stderr);
    }
}

bool buffer_pin(struct buffer *buffer, unsigned rank)
{
    buffer->pins[rank]++;
    bool visible = buffer->visible;
    if (!visible)
        buffer->pins[rank]--;
    return visible;
}

unsigned first_rank_in(const struct model *model, const atomic_uint counts[RANKS])
{
    unsigned rank = 0;
    while (rank < RANKS &&
           (counts[rank] == 0 || model->ranks[rank].dying == model->ranks[rank].life))
        rank++;
    return rank;
}

bool is_dying(const struct model *model, unsigned buffer)
{
    return model->ranks[owner_of(buffer)].dying >= model->buffers[buffer].life;
}

bool is_plain(const struct buffer *buffer)
{
    return buffer->kind == MEMORY_PLAIN || buffer->kind == MEMORY_PINNED;
}

bool is_in_host(const struct buffer *buffer)
{
    return buffer->kind == MEMORY_HOST || is_plain(buffer);
}

bool has_native_handle(const struct buffer *buffer)
{
    return buffer->kind == MEMORY_HOST || buffer->kind == MEMORY_DEVICE;
}

bool may_be_in_ze_pool(const struct buffer *buffer)
{
    return kit->backend == IPCCACHE_BACKEND_ZE && buffer->kind == MEMORY_DEVICE &&
           !has_own_block(buffer);
}

bool has_one_view(const struct buffer *buffer)
{
    return has_native_handle(buffer) && !may_be_in_ze_pool(buffer);
}

bool has_own_block(const struct buffer *buffer)
{
    /* ROCr keeps a freed block of just this size, and carves later allocations out of it. */
    if (kit_has(CAP_HIP) && buffer->kind == MEMORY_DEVICE && buffer->size == BLOCK)
        return false;
    return buffer->kind == MEMORY_HOST ||
           (!is_plain(buffer) && buffer->kind != MEMORY_POOL && buffer->size % BLOCK == 0);
}

size_t window_offset(const struct buffer *buffer, unsigned window)
{
    return window * (buffer->size - sizeof(struct window)) / (WINDOWS - 1);
}

size_t offer_size(const struct buffer *buffer, const struct offer *offer)
{
    return window_offset(buffer, offer->last) + sizeof(struct window) -
           window_offset(buffer, offer->first);
}

uint64_t window_mark(const struct buffer *buffer, unsigned window, unsigned index)
{
    return buffer->serial << 8 | window << 4 | index;
}

uint64_t option(const char *name, uint64_t otherwise)
{
    const char *text = getenv(name);
    if (!text || !*text)
        return otherwise;
    char *end;
    errno = 0;
    uint64_t value = strtoull(text, &end, 10);
    if (errno || *end || *text < '0' || *text > '9')
        fail_test("%s is \"%s\", which is not a whole number", name, text);
    return value;
}

bool is_left_out(const char *name)
{
    const char *list = getenv("STRESS_WITHOUT");
    return list && strstr(path_of(",%s,", list).text, path_of(",%s,", name).text);
}

/* SplitMix64. */
uint64_t random_next(uint64_t *state)
{
    uint64_t value = *state += UINT64_C(0x9e3779b97f4a7c15);
    value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
    return value ^ value >> 31;
}

unsigned random_below(uint64_t *state, unsigned bound)
{
    return (unsigned)(random_next(state) % bound);
}
