/* The "GPU": one thread that polls this process's AQL and SDMA rings. Every address goes through
 * the page table of the queue's GPU, and a miss is a memory fault, which ROCr reports as on a card.
 */
#include "sim.h"

#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <time.h>

#define LOAD(p) __atomic_load_n(p, __ATOMIC_ACQUIRE)
#define STORE(p, value) __atomic_store_n(p, value, __ATOMIC_RELEASE)
enum {
    MAX_QUEUES = 256
};

static struct queue {
    bool used, active, aql;
    int gpu;
    uint64_t ring, size, read, write;
} queues[MAX_QUEUES], *current;
static jmp_buf faulted;
static sem_t kick;
static bool started;

uint64_t now_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static char *part(uint64_t va, uint64_t *size, bool write)
{
    char *bytes = vm_translate(current->gpu, va, size, write);
    if (bytes)
        return bytes;
    say("GPU %d faults %s %#lx", current->gpu, write ? "writing" : "reading", va);
    event_fault(current->gpu, va);
    longjmp(faulted, 1);
}

void *gpu_at(uint64_t va, uint64_t size, bool write)
{
    uint64_t contiguous = size;
    char *bytes = part(va, &contiguous, write);
    if (contiguous < size)
        part(va + contiguous, &size, write);
    return bytes;
}

void gpu_copy(uint64_t to, uint64_t from, uint64_t size)
{
    for (uint64_t n; (n = size); to += n, from += n, size -= n) {
        char *source = part(from, &n, false), *target = part(to, &n, true);
        memmove(target, source, n);
    }
}

void gpu_fill(uint64_t to, uint64_t size, const void *pattern, size_t pattern_size)
{
    for (uint64_t n, phase = 0; (n = size); to += n, size -= n) {
        char *target = part(to, &n, true);
        for (uint64_t i = 0; i < n; i++, phase = phase + 1 == pattern_size ? 0 : phase + 1)
            target[i] = ((const char *)pattern)[phase];
    }
}

struct signal {
    int64_t kind, value;
    uint64_t mailbox;
    uint32_t event, reserved;
    uint64_t start, end;
};

static int64_t value_of(uint64_t signal)
{
    return LOAD(&((struct signal *)gpu_at(signal, sizeof(struct signal), false))->value);
}

static bool step_aql(struct queue *q)
{
    enum {
        VENDOR,
        INVALID,
        DISPATCH,
        BARRIER_AND,
        AGENT_DISPATCH,
        BARRIER_OR,
        VENDOR_BARRIER_VALUE = 2
    };
    uint64_t *read = gpu_at(q->read, 8, true), start = now_ns() / 10;
    if (*read >= LOAD((uint64_t *)gpu_at(q->write, 8, false)))
        return false;
    uint64_t *packet = gpu_at(q->ring + *read * 64 % q->size, 64, true);
    uint32_t header = LOAD((uint32_t *)packet), type = header & 0xff, waiting = 0, done = 0;
    if (type == INVALID)
        return false;
    if (type == BARRIER_AND || type == BARRIER_OR) {
        for (int i = 1; i <= 5; i++)
            if (packet[i])
                value_of(packet[i]) ? waiting++ : done++;
        if (waiting && (type == BARRIER_AND || !done))
            return false;
    } else if (type == VENDOR && (header >> 16 & 0xff) == VENDOR_BARRIER_VALUE && packet[1]) {
        int64_t have = value_of(packet[1]) & packet[3], want = packet[2];
        bool holds[] = {have == want, have != want, have < want, have >= want};
        if (!holds[packet[4] & 3])
            return false;
    } else if (type == DISPATCH && !kernel_run(q->gpu, packet[4], packet[5])) {
        return false;
    } /* The other vendor packet is a PM4 cache flush. */
    uint64_t completion = packet[7];
    STORE((uint16_t *)packet, INVALID);
    STORE(read, *read + 1);
    if (completion) {
        struct signal *signal = gpu_at(completion, sizeof(*signal), true);
        uint32_t event = signal->mailbox ? signal->event : 0;
        signal->start = start, signal->end = now_ns() / 10;
        __atomic_fetch_sub(&signal->value, 1, __ATOMIC_SEQ_CST);
        if (event)
            event_signal(event);
    }
    return true;
}

static bool step_sdma(struct queue *q)
{
    enum {
        NOP,
        COPY,
        FENCE = 5,
        TRAP,
        POLL = 8,
        ATOMIC = 10,
        FILL,
        TIMESTAMP = 13
    };
    static const uint8_t words[256] = {[NOP] = 1,  [COPY] = 7,   [FENCE] = 4, [TRAP] = 2,
                                       [POLL] = 6, [ATOMIC] = 8, [FILL] = 5,  [TIMESTAMP] = 3};
    uint64_t *read = gpu_at(q->read, 8, true);
    if (*read >= LOAD((uint64_t *)gpu_at(q->write, 8, false)))
        return false;
    uint32_t *p = gpu_at(q->ring + *read % q->size, 4, false), op = p[0] & 0xff;
#define WIDE(i) (p[i] | (uint64_t)p[i + 1] << 32)
    if (!words[op] || (op == COPY && p[0] >> 8 & 0xff))
        say("SDMA packet %#x is not simulated", p[0]), abort();
    if (op == COPY)
        gpu_copy(WIDE(5), WIDE(3), (p[1] & 0x3fffffff) + 1);
    else if (op == FENCE)
        STORE((uint32_t *)gpu_at(WIDE(1), 4, true), p[3]);
    else if (op == TRAP)
        event_signal(p[1] & 0xfffffff);
    else if (op == POLL && p[0] >> 31 &&
             (LOAD((uint32_t *)gpu_at(WIDE(1), 4, false)) & p[4]) != p[3])
        return false;
    else if (op == ATOMIC)
        __atomic_fetch_add((uint64_t *)gpu_at(WIDE(1), 8, true), WIDE(3), __ATOMIC_SEQ_CST);
    else if (op == FILL)
        gpu_fill(WIDE(1), (p[4] & 0x3ffffc) + 4, &p[3], 4);
    else if (op == TIMESTAMP)
        *(uint64_t *)gpu_at(WIDE(1), 8, true) = now_ns() / 10;
    STORE(read, *read + 4 * (words[op] + (op == NOP ? p[0] >> 16 & 0x3fff : 0)));
    return true;
}

static bool step(struct queue *q)
{
    current = q;
    if (setjmp(faulted))
        return q->active = false;
    return q->aql ? step_aql(q) : step_sdma(q);
}

/* A doorbell is a plain store, so poll: often after work, and every 2 ms when idle. */
static void *run(void *unused)
{
    for (uint64_t pause = 0;;) {
        bool progress = false;
        pthread_mutex_lock(&sim.lock);
        for (struct queue *q = queues; q < queues + MAX_QUEUES; q++)
            progress |= q->active && step(q);
        pthread_mutex_unlock(&sim.lock);
        pause = progress ? 0 : pause < 2000000 ? pause + pause / 4 + 2000 : pause;
        uint64_t end = now_ns() + pause;
        if (pause && !sem_clockwait(&kick, CLOCK_MONOTONIC,
                                    &(struct timespec){end / 1000000000, end % 1000000000}))
            pause = 0;
    }
    return unused;
}

void engine_kick(void)
{
    if (LOAD(&started))
        sem_post(&kick);
}

void engine_forget(void)
{
    started = false;
    memset(queues, 0, sizeof(queues));
}

int queue_create(int gpu, bool aql, uint64_t ring, uint32_t size, uint64_t read, uint64_t write)
{
    if (!started) {
        pthread_t thread;
        sigset_t all, before;
        sem_init(&kick, 0, 0);
        sigfillset(&all), pthread_sigmask(SIG_SETMASK, &all, &before);
        int error = pthread_create(&thread, NULL, run, NULL);
        pthread_sigmask(SIG_SETMASK, &before, NULL);
        if (error)
            return -error;
        pthread_setname_np(thread, "kfdsim");
        STORE(&started, true);
    }
    for (int id = 0; id < MAX_QUEUES; id++)
        if (!queues[id].used)
            return queues[id] = (struct queue){true, true, aql, gpu, ring, size, read, write}, id;
    return -ENOMEM;
}

int queue_update(uint32_t id, bool active)
{
    return id < MAX_QUEUES && queues[id].used ? (queues[id].active = active, 0) : -EINVAL;
}

int queue_destroy(uint32_t id)
{
    return queue_update(id, false) ? -EINVAL : (queues[id].used = false);
}
