/* The packets of the two kinds of queue: AQL for kernels and barriers, SDMA for copies. */
#include "sim.h"

/* The runtime's threads read and write the same words meanwhile. */
#define LOAD(pointer) __atomic_load_n(pointer, __ATOMIC_ACQUIRE)
#define STORE(pointer, value) __atomic_store_n(pointer, value, __ATOMIC_RELEASE)

static uint64_t gpu_ticks(void)
{
    return sim_now_ns() / NS_PER_GPU_TICK;
}

/* NULL if the queue is empty. AQL counts packets, and SDMA bytes. */
static uint64_t *queue_read_pointer(const struct queue *queue)
{
    uint64_t *read = gpu_at(queue->read_pointer, sizeof(*read), true);
    const uint64_t *write = gpu_at(queue->write_pointer, sizeof(*write), false);
    return *read < LOAD(write) ? read : NULL;
}

/* ---- AQL ---- */

enum {
    AQL_VENDOR = 0,
    AQL_INVALID = 1,
    AQL_DISPATCH = 2,
    AQL_BARRIER_AND = 3,
    AQL_BARRIER_OR = 5,
    AQL_VENDOR_BARRIER_VALUE = 2,
    AQL_BARRIER_SIGNALS = 5
};

struct aql_packet {
    uint16_t header; /* its low byte is the type */
    uint8_t vendor_format;
    union {
        struct {
            uint64_t sizes[3], kernel_object, arguments;
        } dispatch;
        uint64_t barrier_signals[AQL_BARRIER_SIGNALS];
        struct {
            uint64_t signal;
            int64_t value, mask;
            uint32_t condition;
        } barrier_value;
    };
    uint64_t reserved, completion_signal;
};
_Static_assert(sizeof(struct aql_packet) == 64, "as HSA defines it");

/* The start of ROCr's amd_signal_t. */
struct signal {
    int64_t kind, value;
    uint64_t mailbox;
    uint32_t event_id, reserved;
    uint64_t start_ticks, end_ticks;
};

static int64_t signal_value(uint64_t va)
{
    const struct signal *signal = gpu_at(va, sizeof(*signal), false);
    return LOAD(&signal->value);
}

static void signal_complete(uint64_t va, uint64_t start_ticks)
{
    struct signal *signal = gpu_at(va, sizeof(*signal), true);
    uint32_t event_id = signal->mailbox ? signal->event_id : 0; /* It may be reused at once. */
    signal->start_ticks = start_ticks;
    signal->end_ticks = gpu_ticks();
    __atomic_fetch_sub(&signal->value, 1, __ATOMIC_SEQ_CST);
    if (event_id)
        events_signal(event_id);
}

static bool aql_barrier_is_open(const struct aql_packet *packet, bool needs_all)
{
    unsigned named = 0;
    unsigned done = 0;
    for (int i = 0; i < AQL_BARRIER_SIGNALS; i++) {
        if (packet->barrier_signals[i]) {
            named++;
            done += signal_value(packet->barrier_signals[i]) == 0;
        }
    }
    return done == named || (!needs_all && done > 0);
}

static bool aql_barrier_value_is_open(const struct aql_packet *packet)
{
    if (!packet->barrier_value.signal)
        return true;
    int64_t value = signal_value(packet->barrier_value.signal) & packet->barrier_value.mask;
    int64_t wanted = packet->barrier_value.value;
    const bool holds[] = {value == wanted, value != wanted, (value < wanted), value >= wanted};
    return holds[packet->barrier_value.condition & 3];
}

static bool aql_execute(int gpu, const struct aql_packet *packet)
{
    switch (LOAD(&packet->header) & 0xff) {
    case AQL_INVALID: /* Its writer has not finished. */
        return false;
    case AQL_DISPATCH:
        return kernel_run(gpu, packet->dispatch.kernel_object, packet->dispatch.arguments);
    case AQL_BARRIER_AND:
        return aql_barrier_is_open(packet, true);
    case AQL_BARRIER_OR:
        return aql_barrier_is_open(packet, false);
    case AQL_VENDOR: /* The other format is a PM4 cache flush. */
        return packet->vendor_format != AQL_VENDOR_BARRIER_VALUE ||
               aql_barrier_value_is_open(packet);
    default:
        sim_log("AQL packet %#x is not simulated", packet->header);
        abort();
    }
}

bool aql_step(const struct queue *queue)
{
    uint64_t *read = queue_read_pointer(queue);
    if (!read)
        return false;
    uint64_t start_ticks = gpu_ticks();
    struct aql_packet *packet =
        gpu_at(queue->ring + *read * sizeof(*packet) % queue->ring_bytes, sizeof(*packet), true);
    if (!aql_execute(queue->gpu, packet))
        return false;
    uint64_t completion_signal = packet->completion_signal;
    STORE(&packet->header, AQL_INVALID);
    STORE(read, *read + 1);
    if (completion_signal)
        signal_complete(completion_signal, start_ticks);
    return true;
}

/* ---- SDMA ---- */

enum {
    SDMA_NOP = 0,
    SDMA_COPY = 1,
    SDMA_FENCE = 5,
    SDMA_TRAP = 6,
    SDMA_POLL = 8,
    SDMA_ATOMIC = 10,
    SDMA_FILL = 11,
    SDMA_TIMESTAMP = 13
};

static uint64_t sdma_wide(const uint32_t *words)
{
    return words[0] | (uint64_t)words[1] << 32;
}

static bool sdma_poll_holds(const uint32_t *words)
{
    bool polls_memory = words[0] >> 31; /* or a register, to flush the HDP */
    return !polls_memory ||
           (LOAD((uint32_t *)gpu_at(sdma_wide(&words[1]), 4, false)) & words[4]) == words[3];
}

/* Returns the packet's length in words, or 0 if it has to wait. */
static unsigned sdma_execute(const uint32_t *words)
{
    switch (words[0] & 0xff) {
    case SDMA_NOP:
        return 1 + (words[0] >> 16 & 0x3fff);
    case SDMA_COPY:
        if (words[0] >> 8 & 0xff) /* not linear */
            break;
        gpu_copy(sdma_wide(&words[5]), sdma_wide(&words[3]), (words[1] & 0x3fffffff) + 1);
        return 7;
    case SDMA_FENCE:
        STORE((uint32_t *)gpu_at(sdma_wide(&words[1]), 4, true), words[3]);
        return 4;
    case SDMA_TRAP:
        events_signal(words[1] & 0xfffffff);
        return 2;
    case SDMA_POLL:
        return sdma_poll_holds(words) ? 6 : 0;
    case SDMA_ATOMIC:
        __atomic_fetch_add((uint64_t *)gpu_at(sdma_wide(&words[1]), 8, true), sdma_wide(&words[3]),
                           __ATOMIC_SEQ_CST);
        return 8;
    case SDMA_FILL:
        gpu_fill(sdma_wide(&words[1]), (words[4] & 0x3ffffc) + 4, &words[3], 4);
        return 5;
    case SDMA_TIMESTAMP:
        *(uint64_t *)gpu_at(sdma_wide(&words[1]), 8, true) = gpu_ticks();
        return 3;
    default:
        break;
    }
    sim_log("SDMA packet %#x is not simulated", words[0]);
    abort();
}

bool sdma_step(const struct queue *queue)
{
    uint64_t *read = queue_read_pointer(queue);
    if (!read)
        return false;
    unsigned length = sdma_execute(gpu_at(queue->ring + *read % queue->ring_bytes, 4, false));
    if (length)
        STORE(read, *read + length * sizeof(uint32_t));
    return length != 0;
}
