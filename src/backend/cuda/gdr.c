/* Short copies by the CPU, through GDRCopy's mappings of device memory, if it is installed. */
#include "backend/cuda/internal.h"
#include "backend/loader.h"
#include "base/clock.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/process.h"

#define GDR_SONAME "libgdrapi.so.2"
/* Pins take scarce BAR space, and keep the service thread sweeping. */
#define PIN_IDLE_LIFE (2 * CLOCK_SECOND)
#define PIN_RETRY_PAUSE (100 * CLOCK_MS)

enum {
    GDR_PAGE = 64 * 1024, /* a pin that is not aligned to this cannot be mapped */
    PINS_MAX = 128
};

typedef struct {
    unsigned long value;
} gdr_mh_t;

#define GDR_SYMBOLS(X)                                                                             \
    X(void *, gdr_open, (void))                                                                    \
    X(int, gdr_pin_buffer, (void *, unsigned long, size_t, uint64_t, uint32_t, gdr_mh_t *))        \
    X(int, gdr_unpin_buffer, (void *, gdr_mh_t))                                                   \
    X(int, gdr_map, (void *, gdr_mh_t, void **, size_t))                                           \
    X(int, gdr_unmap, (void *, gdr_mh_t, void *, size_t))                                          \
    X(int, gdr_copy_to_mapping, (gdr_mh_t, void *, const void *, size_t))                          \
    X(int, gdr_copy_from_mapping, (gdr_mh_t, void *, const void *, size_t))

struct gdr_functions {
// NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator
#define POINTER(result, name, parameters) result(*name) parameters;
    GDR_SYMBOLS(POINTER)
};

/* The aligned window around the copies made so far at one spot of an allocation. */
struct pin {
    struct backend_memory memory;
    uintptr_t start, end;
    gdr_mh_t handle;
    char *cpu;         /* NULL if the pin failed */
    uint64_t retry_at; /* if so: trying is slow, so it is not done for every copy */
    uint64_t used;     /* the serial of its latest copy */
    uint64_t deadline; /* 0 if it has been used since the last sweep */
};

static struct {
    /* GDRCopy is not thread-safe; this also guards the rest. It is held across driver calls, so the
     * service thread only tries it. */
    pthread_mutex_t lock;
    atomic_bool absent;     /* read without the lock, as is `count` */
    atomic_bool sweep_owed; /* the service thread found the lock taken, so the next copy sweeps */
    atomic_bool loaded;     /* `call` is filled; set without the lock */
    struct gdr_functions call;
    void *connection;
    struct pin pins[PINS_MAX];
    atomic_size_t count;
    uint64_t copies;
} gdr = {.lock = PTHREAD_MUTEX_INITIALIZER};
FORK_ZEROES(gdr);

/* ---- Loading ---- */

static bool gdr_bind(void *library)
{
#define SYMBOL(result, name, parameters) {#name, offsetof(struct gdr_functions, name), false},
    static const struct loader_symbol symbols[] = {GDR_SYMBOLS(SYMBOL)};
    error_mute(true);
    ipccache_status_t status =
        loader_bind(library, GDR_SONAME, symbols, sizeof(symbols) / sizeof(*symbols), &gdr.call);
    error_mute(false);
    return status == IPCCACHE_SUCCESS;
}

static bool gdr_give_up(const char *why)
{
    if (!atomic_exchange(&gdr.absent, true))
        log_info("short copies use the driver, since %s", why);
    return false;
}

/* Before the lock is taken, as loader.h requires. */
static bool gdr_load(void)
{
    if (gdr.loaded)
        return true;
    void *library = loader_load(GDR_SONAME);
    if (!library || !gdr_bind(library))
        return gdr_give_up(GDR_SONAME " is not installed, or is too old");
    gdr.loaded = true;
    return true;
}

static bool gdr_connect(void)
{
    if (!gdr.connection && !gdr.absent)
        gdr.connection = gdr.call.gdr_open();
    return gdr.connection || gdr_give_up("GDRCopy did not open; is gdrdrv loaded?");
}

/* ---- Pins ---- */

static void pin_make(struct pin *pin, CUcontext context)
{
    size_t size = pin->end - pin->start;
    struct cuda_scope scope;
    pin->retry_at = clock_after(PIN_RETRY_PAUSE);
    if (cuda_enter(&scope, context) != CUDA_SUCCESS)
        return;
    int code = gdr.call.gdr_pin_buffer(gdr.connection, pin->start, size, 0, 0, &pin->handle);
    if (code == 0) {
        void *cpu = NULL;
        code = gdr.call.gdr_map(gdr.connection, pin->handle, &cpu, size);
        if (code == 0)
            pin->cpu = cpu;
        else
            (void)gdr.call.gdr_unpin_buffer(gdr.connection, pin->handle);
    }
    cuda_leave(&scope);
    if (code != 0)
        log_debug("GDRCopy cannot map %p (error %d)", (void *)pin->start, code);
}

/* Moves the last pin into its slot. Failures are ignored: a free may have torn the pin down. */
static void pin_drop(struct pin *pin)
{
    if (pin->cpu) {
        (void)gdr.call.gdr_unmap(gdr.connection, pin->handle, pin->cpu, pin->end - pin->start);
        (void)gdr.call.gdr_unpin_buffer(gdr.connection, pin->handle);
    }
    *pin = gdr.pins[--gdr.count];
}

/* Drops the pins of all allocations in a range but the one with that id. */
static void pins_drop_range(const char *base, size_t size, uint64_t but_id)
{
    for (size_t i = gdr.count; i-- > 0;) {
        const struct backend_memory *memory = &gdr.pins[i].memory;
        if (memory->id != but_id && (uintptr_t)memory->base < (uintptr_t)base + size &&
            (uintptr_t)base < (uintptr_t)memory->base + memory->size)
            pin_drop(&gdr.pins[i]);
    }
}

static void pins_drop_oldest(void)
{
    struct pin *oldest = gdr.pins;
    for (size_t i = 1; i < PINS_MAX; i++)
        if (gdr.pins[i].used < oldest->used)
            oldest = &gdr.pins[i];
    pin_drop(oldest);
}

/* Buffer ids are never reused, so a pin with the allocation's id shows the allocation. */
static struct pin *pin_get(const struct backend_memory *memory, uintptr_t start, uintptr_t end)
{
    for (size_t i = gdr.count; i-- > 0;) {
        struct pin *pin = &gdr.pins[i];
        if (pin->memory.id == memory->id && pin->start <= start && end <= pin->end)
            return pin;
    }
    pins_drop_range(memory->base, memory->size, memory->id);
    if (gdr.count == PINS_MAX)
        pins_drop_oldest();
    struct pin *pin = &gdr.pins[gdr.count++];
    *pin = (struct pin){.memory = *memory,
                        .start = start / GDR_PAGE * GDR_PAGE,
                        .end = (end + GDR_PAGE - 1) / GDR_PAGE * GDR_PAGE};
    return pin;
}

static bool pin_is_due(struct pin *pin, uint64_t now)
{
    if (!pin->cpu)
        return true;
    /* A pool pointer must not be queried once freed, so its pin lasts only while it is busy. */
    bool pooled = pin->memory.kind == IPCCACHE_KIND_POOL;
    if (pin->deadline == 0)
        pin->deadline = now + (pooled ? 0 : PIN_IDLE_LIFE);
    return now > pin->deadline || (!pooled && cuda_identify(pin->memory.base) != pin->memory.id);
}

static void pins_sweep(void)
{
    gdr.sweep_owed = false;
    uint64_t now = clock_now();
    for (size_t i = gdr.count; i-- > 0 && !process_exiting;)
        if (pin_is_due(&gdr.pins[i], now))
            pin_drop(&gdr.pins[i]);
}

bool cuda_short_copy_sweep(void)
{
    if (pthread_mutex_trylock(&gdr.lock) != 0) {
        gdr.sweep_owed = true;
        return true;
    }
    pins_sweep();
    bool more = gdr.count > 0;
    pthread_mutex_unlock(&gdr.lock);
    return more;
}

void cuda_gdr_unpin(const struct backend_mapping *mapping)
{
    if (gdr.count == 0)
        return;
    pthread_mutex_lock(&gdr.lock);
    pins_drop_range(mapping->base, mapping->size, 0);
    pthread_mutex_unlock(&gdr.lock);
}

/* ---- Copying ---- */

static bool gdr_copy(const struct cuda_memory *found, bool to_device, void *dst, const void *src,
                     size_t size)
{
    uintptr_t device = (uintptr_t)(to_device ? dst : src);
    struct pin *pin = pin_get(&found->memory, device, device + size);
    if (!pin->cpu && clock_now() >= pin->retry_at)
        pin_make(pin, found->context);
    pin->used = ++gdr.copies;
    pin->deadline = 0;
    if (!pin->cpu)
        return false;
    char *cpu = pin->cpu + (device - pin->start);
    return (to_device ? gdr.call.gdr_copy_to_mapping(pin->handle, cpu, src, size)
                      : gdr.call.gdr_copy_from_mapping(pin->handle, dst, cpu, size)) == 0;
}

bool cuda_short_copy(void *dst, const void *src, size_t size)
{
    if (atomic_load_explicit(&gdr.absent, memory_order_relaxed))
        return false;
    struct cuda_memory ends[2];
    error_mute(true);
    bool known = cuda_describe(dst, &ends[true]) == IPCCACHE_SUCCESS &&
                 cuda_describe(src, &ends[false]) == IPCCACHE_SUCCESS;
    error_mute(false);
    bool to_device = ends[true].memory.id != 0;
    if (!known || to_device == (ends[false].memory.id != 0))
        return false;
    const struct cuda_memory *found = &ends[to_device];
    /* GDRCopy checks no bounds, and a pin over two allocations is unreliable. */
    size_t offset = (uintptr_t)(to_device ? dst : src) - (uintptr_t)found->memory.base;
    if (found->memory.kind == IPCCACHE_KIND_MANAGED || size > found->memory.size - offset)
        return false;

    if (!gdr_load())
        return false;
    pthread_mutex_lock(&gdr.lock);
    bool copied = gdr_connect() && gdr_copy(found, to_device, dst, src, size);
    if (gdr.sweep_owed)
        pins_sweep();
    pthread_mutex_unlock(&gdr.lock);
    return copied;
}
