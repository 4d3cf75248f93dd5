/* Telling calls apart, and giving each its turn. */
#include "fault.h"

#include "harness/expect.h"

#include <errno.h>
#include <execinfo.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

enum {
    MOST_FRAMES = 48,
    COUNTED_REPEATS = 2, /* of one stack: a loop's later rounds are like its second */
    LASTING_CALLS = 4,
    COUNTERS = 1 << 16
};

extern const char __executable_start[], etext[];

static atomic_bool armed;
static struct {
    pthread_mutex_t lock;
    struct ledger *ledger;
    struct fault fault;
    bool struck;
    int repeats_left;
    uint64_t stacks[COUNTERS];
} state = {.lock = PTHREAD_MUTEX_INITIALIZER};

static uint64_t mix(uint64_t hash, uint64_t value)
{
    hash = (hash ^ value) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 29;
}

/* False if the set had it. */
static bool add(uint64_t *set, size_t slots, uint64_t hash)
{
    hash |= UINT64_C(1) << 63;
    size_t at = hash % slots;
    for (size_t tries = 0; set[at] && set[at] != hash; at = (at + 1) % slots)
        expect(++tries < slots);
    bool added = !set[at];
    set[at] = hash;
    return added;
}

/* As offsets in this program, which are the same in every process. */
static int read_stack(uintptr_t offsets[MOST_FRAMES])
{
    void *frames[MOST_FRAMES];
    int count = 0;
    for (int i = 0, all = backtrace(frames, MOST_FRAMES); i < all; i++)
        if ((char *)frames[i] > __executable_start && (char *)frames[i] < etext)
            offsets[count++] = (uintptr_t)((char *)frames[i] - __executable_start) - 1;
    return count;
}

static void strike(const struct fallible *call, int turn, const uintptr_t *stack, int depth)
{
    state.struck = true;
    state.repeats_left = turn ? LASTING_CALLS : 1;
    state.fault = (struct fault){.code = call->codes[turn], .denial = call->denial};
    snprintf(state.fault.function, FAULT_NAME_SIZE, "%s", call->function);
    state.ledger->last = state.fault;
    fprintf(stderr, "%s gives %d %s; for addr2line -fips -e %s:", call->function, state.fault.code,
            turn ? "several times" : "once", program_invocation_short_name);
    for (int i = 0; i < depth; i++)
        fprintf(stderr, " %#lx", (unsigned long)stack[i]);
    fputc('\n', stderr);
}

static void consider(const struct fallible *call)
{
    uintptr_t stack[MOST_FRAMES];
    int depth = read_stack(stack);
    uint64_t hash = 0;
    for (const char *letter = call->function; *letter; letter++)
        hash = mix(hash, (uint64_t)*letter);
    for (int i = 0; i < depth; i++)
        hash = mix(hash, stack[i]);
    for (int repeat = 0; !add(state.stacks, COUNTERS, hash = mix(hash, 1));)
        if (++repeat == COUNTED_REPEATS)
            return;

    struct ledger *ledger = state.ledger;
    for (int turn = 0; turn < 2 && !state.struck; turn++) {
        hash = mix(hash, 2);
        if (mix(hash, ledger->seed) % ledger->stride == 0 &&
            add(ledger->had_turn, LEDGER_SLOTS, hash))
            strike(call, turn, stack, depth);
    }
}

bool fault_strikes(const struct fallible *call, int *code)
{
    if (!armed)
        return false;
    int saved_errno = errno;
    pthread_mutex_lock(&state.lock);
    if (armed && !state.struck)
        consider(call);
    bool strikes =
        armed && state.repeats_left > 0 && strcmp(call->function, state.fault.function) == 0;
    if (strikes) { /* once disarmed, the fault is read with no lock */
        state.repeats_left--;
        state.fault.strikes++;
    }
    *code = state.fault.code;
    pthread_mutex_unlock(&state.lock);
    errno = saved_errno;
    return strikes;
}

void fault_arm(struct ledger *ledger)
{
    uintptr_t stack[MOST_FRAMES];
    expect(read_stack(stack) > 2); /* The first use also loads the unwinder. */
    state.ledger = ledger;
    armed = true;
}

void fault_disarm(void)
{
    pthread_mutex_lock(&state.lock);
    armed = false;
    pthread_mutex_unlock(&state.lock);
}

const struct fault *fault_struck(void)
{
    pthread_mutex_lock(&state.lock);
    bool struck = state.struck;
    pthread_mutex_unlock(&state.lock);
    return struck ? &state.fault : NULL;
}
