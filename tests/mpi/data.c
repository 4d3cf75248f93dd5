/* Scenarios that only count wrong bytes, for each kind of buffer and way of sending. */
#include "job.h"

#include <sys/wait.h>
#include <unistd.h>

#define MESSAGE MIB
#define CHUNK (2 * MIB)

enum {
    ROUNDS = 3 /* the first maps the buffer, and later ones may find it mapped */
};

static void report_wrong(int wrong)
{
    job_report("\"wrong\": %d", wrong);
}

static int transfer_rounds(cu_ptr buffer, size_t size)
{
    static unsigned seed;
    int wrong = 0;
    for (int round = 0; round < ROUNDS; round++) {
        seed += 2;
        wrong += buffer_transfer_checked(buffer, size, seed);
    }
    return wrong;
}

void scenario_offsets(void)
{
    /* The driver puts the two small ones into one block. */
    const size_t sizes[] = {4 * MIB, 512 * KIB, 512 * KIB};
    cu_ptr buffers[3];
    int wrong = 0;
    for (size_t i = 0; i < 3; i++) {
        buffers[i] = buffer_create(sizes[i]);
        wrong += transfer_rounds(buffers[i] + (job.sends ? 4097 : 3), sizes[i] / 2 + 1);
        wrong += transfer_rounds(buffers[i], sizes[i]);
    }
    for (size_t i = 0; i < 3; i++)
        MUST(cuMemFree_v2(buffers[i]));
    report_wrong(wrong);
}

void scenario_reuse(void)
{
    int wrong = 0;
    for (int i = 0; i < 4; i++) {
        cu_ptr buffer = buffer_create(8 * MIB);
        wrong += transfer_rounds(buffer, MESSAGE);
        MUST(cuMemFree_v2(buffer));
    }
    report_wrong(wrong);
}

void scenario_fork(void)
{
    cu_ptr before = buffer_create(CHUNK);
    int wrong = transfer_rounds(before, MESSAGE);
    pid_t child = fork();
    if (child == 0)
        _exit(EXIT_SUCCESS);
    int status = 0;
    MUST(child < 0 || waitpid(child, &status, 0) != child || status != 0);
    cu_ptr after = buffer_create(CHUNK);
    wrong += transfer_rounds(before, MESSAGE);
    wrong += transfer_rounds(after, MESSAGE);
    MUST(cuMemFree_v2(before));
    MUST(cuMemFree_v2(after));
    report_wrong(wrong);
}

/* Each rank has a source with its rank as the seed, and a target with another pattern. */
struct pair {
    cu_ptr source, target;
};

static struct pair pair_create(void)
{
    struct pair pair = {.source = buffer_create(CHUNK), .target = buffer_create(CHUNK)};
    buffer_fill(pair.source, MESSAGE, (unsigned)job.rank);
    buffer_fill(pair.target, MESSAGE, 100);
    return pair;
}

static void pair_finish(struct pair pair, int from_rank)
{
    report_wrong(sum_of_ranks(buffer_count_wrong(pair.target, MESSAGE, (unsigned)from_rank)));
    MUST(cuMemFree_v2(pair.source));
    MUST(cuMemFree_v2(pair.target));
}

void scenario_self(void)
{
    struct pair pair = pair_create();
    MUST(MPI_Sendrecv(pair.source, (int)MESSAGE, MPI_BYTE, job.rank, 0, pair.target, (int)MESSAGE,
                      MPI_BYTE, job.rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
    pair_finish(pair, job.rank);
}

void scenario_window(void)
{
    struct pair pair = pair_create();
    int other = 1 - job.rank;
    MPI_Win window = MPI_WIN_NULL;
    MUST(MPI_Win_create(pair.target, (MPI_Aint)MESSAGE, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window));
    MUST(MPI_Win_fence(0, window));
    MUST(MPI_Put(pair.source, (int)MESSAGE, MPI_BYTE, other, 0, (int)MESSAGE, MPI_BYTE, window));
    MUST(MPI_Win_fence(0, window));
    MUST(MPI_Win_free(&window));
    pair_finish(pair, other);
}

static const struct cu_location device = {.type = CU_LOCATION_DEVICE};

static int receive_rounds(size_t size)
{
    cu_ptr buffer = buffer_create(size);
    int wrong = transfer_rounds(buffer, size);
    MUST(cuMemFree_v2(buffer));
    return wrong;
}

static int send_from_chunks(size_t size)
{
    const struct cu_allocation_properties properties = {
        .type = CU_ALLOCATION_PINNED, .handle_types = CU_HANDLE_FD, .location = device};
    cu_ptr buffer = NULL;
    MUST(cuMemAddressReserve(&buffer, size, 0, NULL, 0));
    for (size_t offset = 0; offset < size; offset += CHUNK) {
        cu_allocation chunk = NULL;
        MUST(cuMemCreate(&chunk, CHUNK, &properties, 0));
        MUST(cuMemMap(buffer + offset, CHUNK, 0, chunk, 0));
        MUST(cuMemRelease(chunk));
    }
    MUST(cuMemSetAccess(buffer, size, &(struct cu_access){device, CU_ACCESS_READ_WRITE}, 1));
    int wrong = transfer_rounds(buffer, size);
    for (size_t offset = 0; offset < size; offset += CHUNK)
        MUST(cuMemUnmap(buffer + offset, CHUNK));
    MUST(cuMemAddressFree(buffer, size));
    return wrong;
}

void scenario_vmm(void)
{
    int wrong = 0;
    for (size_t size = CHUNK; size <= 2 * CHUNK; size += CHUNK)
        wrong += job.sends ? send_from_chunks(size) : receive_rounds(size);
    report_wrong(wrong);
}

static int send_from_pool(int handle_types)
{
    const struct cu_pool_properties properties = {
        .type = CU_ALLOCATION_PINNED, .handle_types = handle_types, .location = device};
    cu_pool pool = NULL;
    cu_ptr buffer = NULL;
    MUST(cuMemPoolCreate(&pool, &properties));
    MUST(cuMemAllocFromPoolAsync(&buffer, CHUNK, pool, job.stream));
    MUST(cuStreamSynchronize(job.stream));
    int wrong = transfer_rounds(buffer, CHUNK);
    MUST(cuMemFreeAsync(buffer, job.stream));
    MUST(cuStreamSynchronize(job.stream));
    MUST(cuMemPoolDestroy(pool));
    return wrong;
}

void scenario_pool(void)
{
    int wrong = job.sends ? send_from_pool(CU_HANDLE_FD) : receive_rounds(CHUNK);
    wrong += job.sends ? send_from_pool(0) : receive_rounds(CHUNK);
    report_wrong(wrong);
}
