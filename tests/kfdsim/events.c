/* KFD's events: what a thread sleeps on until a signal completes or the GPU faults. */
#include "sim.h"

#include <linux/kfd_ioctl.h>

/* Signal events have the ids below MAX_SIGNALS, and the other types those above. */
enum {
    MAX_SIGNALS = KFD_SIGNAL_EVENT_LIMIT,
    MAX_EVENTS = MAX_SIGNALS + 64
};

struct event {
    bool used, auto_reset, signaled;
    unsigned type, waiters;
    uint64_t age; /* 1, plus the number of times that it was set */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Guards the rest. */
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct event events[MAX_EVENTS];
static struct kfd_hsa_memory_exception_data last_fault;

void events_forget(void)
{
    pthread_mutex_init(&lock, NULL);
    pthread_cond_init(&changed, NULL);
    memset(events, 0, sizeof(events));
}

static struct event *event_find(uint32_t id)
{
    return id < MAX_EVENTS && events[id].used ? &events[id] : NULL;
}

static void event_set(struct event *event)
{
    event->signaled = !event->auto_reset || !event->waiters;
    event->age++;
    if (event->waiters)
        pthread_cond_broadcast(&changed);
}

/* Id 0 names no event: the driver would then scan the mailboxes, and we set all. */
void events_signal(uint32_t id)
{
    pthread_mutex_lock(&lock);
    for (uint32_t i = id; i < MAX_SIGNALS && (i == id || id == 0); i++)
        if (events[i].used)
            event_set(&events[i]);
    pthread_mutex_unlock(&lock);
}

void events_report_fault(int gpu, uint64_t va)
{
    pthread_mutex_lock(&lock);
    last_fault = (struct kfd_hsa_memory_exception_data){
        .failure.NotPresent = 1, .va = va, .gpu_id = (uint32_t)(FIRST_GPU_ID + gpu)};
    for (int i = MAX_SIGNALS; i < MAX_EVENTS; i++)
        if (events[i].used && events[i].type == KFD_IOC_EVENT_MEMORY)
            event_set(&events[i]);
    pthread_mutex_unlock(&lock);
}

/* From KFD 1.14, the waiter for a signal may pass the age that it last saw; else this is 0. */
static uint64_t event_callers_age(const struct kfd_event_data *data)
{
    uint64_t age = 0;
    if (events[data->event_id].type == KFD_IOC_EVENT_SIGNAL)
        memcpy(&age, data, sizeof(age));
    return age;
}

/* Returns an age. The event has fired for this waiter once its own age differs from that. */
static uint64_t event_begin_wait(const struct kfd_event_data *data)
{
    struct event *event = &events[data->event_id];
    uint64_t seen = event_callers_age(data) ? event_callers_age(data) : event->age;
    if (event->signaled)
        seen = 0;
    event->signaled &= !event->auto_reset;
    event->waiters++;
    return seen;
}

static void event_end_wait(struct kfd_event_data *data, uint64_t seen)
{
    struct event *event = &events[data->event_id];
    event->waiters--;
    if (event->age == seen)
        return;
    if (event->type == KFD_IOC_EVENT_MEMORY)
        data->memory_exception_data = last_fault;
    else if (event_callers_age(data))
        memcpy(data, &event->age, sizeof(event->age));
}

static int events_wait(struct kfd_ioctl_wait_events_args *args)
{
    struct kfd_event_data *data = (void *)args->events_ptr;
    const uint32_t count = args->num_events;
    const struct timespec deadline = sim_deadline(args->timeout * UINT64_C(1000000));
    for (uint32_t i = 0; i < count; i++)
        if (!event_find(data[i].event_id))
            return -EINVAL;
    uint64_t *seen = sim_alloc((count + 1) * sizeof(*seen));
    for (uint32_t i = 0; i < count; i++)
        seen[i] = event_begin_wait(&data[i]);
    engine_wake();

    bool done;
    for (bool late = args->timeout == 0;;) {
        uint32_t fired = 0;
        for (uint32_t i = 0; i < count; i++)
            fired += events[data[i].event_id].age != seen[i];
        done = args->wait_for_all ? fired == count : fired > 0;
        if (done || late)
            break;
        late = pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &deadline) != 0;
    }
    args->wait_result = done ? KFD_IOC_WAIT_RESULT_COMPLETE : KFD_IOC_WAIT_RESULT_TIMEOUT;
    for (uint32_t i = 0; i < count; i++)
        event_end_wait(&data[i], seen[i]);
    free(seen);
    return 0;
}

static int event_create(struct kfd_ioctl_create_event_args *args)
{
    bool signal =
        args->event_type == KFD_IOC_EVENT_SIGNAL || args->event_type == KFD_IOC_EVENT_DEBUG_EVENT;
    uint32_t end = signal ? MAX_SIGNALS : MAX_EVENTS;
    for (uint32_t id = signal ? 1 : MAX_SIGNALS; id < end; id++) {
        if (events[id].used || events[id].waiters)
            continue;
        events[id] = (struct event){
            .used = true, .auto_reset = args->auto_reset, .type = args->event_type, .age = 1};
        args->event_id = args->event_trigger_data = args->event_slot_index = id;
        args->event_page_offset = signal ? 2ULL << 62 : 0;
        return 0;
    }
    return -ENOMEM;
}

static int events_dispatch(unsigned number, void *args)
{
    if (number == _IOC_NR(AMDKFD_IOC_CREATE_EVENT))
        return event_create(args);
    if (number == _IOC_NR(AMDKFD_IOC_WAIT_EVENTS))
        return events_wait(args);
    /* The arguments of reset, set and destroy begin with the id. */
    struct event *event = event_find(*(uint32_t *)args);
    if (!event)
        return -EINVAL;
    if (number == _IOC_NR(AMDKFD_IOC_RESET_EVENT))
        event->signaled = false;
    else
        event_set(event);
    event->used = number != _IOC_NR(AMDKFD_IOC_DESTROY_EVENT);
    return 0;
}

int events_ioctl(unsigned number, void *args)
{
    pthread_mutex_lock(&lock);
    int result = events_dispatch(number, args);
    pthread_mutex_unlock(&lock);
    return result;
}
