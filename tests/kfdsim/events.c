/* KFD's events: what a thread sleeps on until a signal completes or the GPU faults. */
#include "sim.h"

#include <linux/kfd_ioctl.h>
#include <time.h>

enum {
    SIGNALS = KFD_SIGNAL_EVENT_LIMIT,
    EVENTS = SIGNALS + 64
};
static struct event {
    bool used, auto_reset, signaled;
    unsigned type, waiters;
    uint64_t age;
} events[EVENTS];
static struct kfd_hsa_memory_exception_data fault;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

void events_forget(void)
{
    pthread_mutex_init(&lock, NULL), pthread_cond_init(&changed, NULL);
    memset(events, 0, sizeof(events));
}

static void set(struct event *event)
{
    event->signaled = !event->auto_reset || !event->waiters;
    event->age++;
    pthread_cond_broadcast(&changed);
}

/* Id 0 names no event: the driver would scan the mailboxes, and we wake all. */
void event_signal(uint32_t id)
{
    pthread_mutex_lock(&lock);
    for (uint32_t i = id; i < SIGNALS && (i == id || !id); i++)
        if (events[i].used)
            set(&events[i]);
    pthread_mutex_unlock(&lock);
}

void event_fault(int gpu, uint64_t va)
{
    pthread_mutex_lock(&lock);
    fault = (struct kfd_hsa_memory_exception_data){
        .failure.NotPresent = 1, .va = va, .gpu_id = FIRST_GPU_ID + gpu};
    for (int i = SIGNALS; i < EVENTS; i++)
        if (events[i].used && events[i].type == KFD_IOC_EVENT_MEMORY)
            set(&events[i]);
    pthread_mutex_unlock(&lock);
}

static int await(struct kfd_ioctl_wait_events_args *a)
{
    struct kfd_event_data *data = (void *)a->events_ptr;
    uint64_t seen[a->num_events + 1]; /* an event has fired if its age differs from this */
    struct timespec end;
    uint64_t end_ns = now_ns() + a->timeout * 1000000ull;
    end.tv_sec = end_ns / 1000000000, end.tv_nsec = end_ns % 1000000000;
#define EVENT (&events[data[i].event_id])
#define CALLERS_AGE (*(uint64_t *)&data[i]) /* from KFD 1.14; 0 if the caller keeps none */
    for (uint32_t i = 0; i < a->num_events; i++)
        if (data[i].event_id >= EVENTS || !EVENT->used)
            return -EINVAL;
    for (uint32_t i = 0; i < a->num_events; i++) {
        bool aged = EVENT->type == KFD_IOC_EVENT_SIGNAL && CALLERS_AGE;
        seen[i] = EVENT->signaled ? 0 : aged ? CALLERS_AGE : EVENT->age;
        EVENT->signaled &= !EVENT->auto_reset, EVENT->waiters++;
    }
    engine_kick();
    for (bool late = !a->timeout;;) {
        uint32_t fired = 0;
        for (uint32_t i = 0; i < a->num_events; i++)
            fired += EVENT->age != seen[i];
        bool done = a->wait_for_all ? fired == a->num_events : fired;
        a->wait_result = done ? KFD_IOC_WAIT_RESULT_COMPLETE : KFD_IOC_WAIT_RESULT_TIMEOUT;
        if (done || late)
            break;
        late = pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &end);
    }
    for (uint32_t i = 0; i < a->num_events; i++) {
        EVENT->waiters--;
        if (EVENT->age != seen[i] && EVENT->type == KFD_IOC_EVENT_MEMORY)
            data[i].memory_exception_data = fault;
        else if (EVENT->age != seen[i] && EVENT->type == KFD_IOC_EVENT_SIGNAL && CALLERS_AGE)
            CALLERS_AGE = EVENT->age;
    }
    return 0;
}

static int create(struct kfd_ioctl_create_event_args *a)
{
    bool signal =
        a->event_type == KFD_IOC_EVENT_SIGNAL || a->event_type == KFD_IOC_EVENT_DEBUG_EVENT;
    for (int i = signal ? 1 : SIGNALS; i < (signal ? SIGNALS : EVENTS); i++)
        if (!events[i].used && !events[i].waiters) {
            events[i] = (struct event){
                .used = true, .auto_reset = a->auto_reset, .type = a->event_type, .age = 1};
            a->event_id = a->event_trigger_data = a->event_slot_index = i;
            a->event_page_offset = signal ? 2ull << 62 : 0;
            return 0;
        }
    return -ENOMEM;
}

int event_ioctl(unsigned number, void *args)
{
    int result = 0;
    uint32_t id = *(uint32_t *)args;
    pthread_mutex_lock(&lock);
    if (number == _IOC_NR(AMDKFD_IOC_CREATE_EVENT))
        result = create(args);
    else if (number == _IOC_NR(AMDKFD_IOC_WAIT_EVENTS))
        result = await(args);
    else if (id >= EVENTS || !events[id].used)
        result = -EINVAL;
    else if (number == _IOC_NR(AMDKFD_IOC_RESET_EVENT))
        events[id].signaled = false;
    else
        set(&events[id]), events[id].used = number == _IOC_NR(AMDKFD_IOC_SET_EVENT);
    pthread_mutex_unlock(&lock);
    return result;
}
