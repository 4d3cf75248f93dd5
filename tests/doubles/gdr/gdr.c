/* GDRCopy over the CUDA double. DOUBLE_OPENS and DOUBLE_CLOSES count pins and unpins, and
 * DOUBLE_MAPPINGS the pins that exist. */
#include "../cuda/pin.h"
#include "api.h"
#include "sim.h"

#include <dlfcn.h>
#include <errno.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utlist.h>

struct gdr {
    struct gdr *next;
    pid_t opener;
    bool persistent;
    __typeof__(&double_cuda_pin) pin;
    __typeof__(&double_cuda_pin_freed) freed;
    __typeof__(&double_cuda_unpin) unpin;
};

struct pin {
    struct pin *prev, *next;
    gdr_t gdr;
    struct cuda_pin memory;
    unsigned long address; /* as given, so perhaps not aligned */
    size_t mapped_size;    /* 0 while it is not mapped */
};

const struct sim_vendor sim_vendor = {.name = "gdr", .torn_down = ENODEV, .forked = EACCES};

static gdr_t connections;
static struct pin *pins;
static atomic_int callers;

/* The library is not thread-safe, but copies touch nothing that it shares. */
static int arrive(const char *function)
{
    if (callers++ > 0) {
        sim_lock();
        sim_violation("%s ran beside another call", function);
        sim_unlock();
    }
    sched_yield(); /* widens the window */
    return 0;
}

static void depart(const int *unused)
{
    (void)unused;
    callers--;
}

#define GDR_CALL()                                                                                 \
    __attribute__((cleanup(depart), unused)) const int alone = arrive(__func__);                   \
    SIM_CALL()

static int open_connection(gdr_t *connection)
{
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    if (!cuda)
        return ENODEV;
    struct gdr made = {.opener = getpid(),
                       .persistent = sim_setting("DOUBLE_GDR_PERSISTENT", 1) != 0,
                       .pin = DOUBLE_FIND(cuda, double_cuda_pin),
                       .freed = DOUBLE_FIND(cuda, double_cuda_pin_freed),
                       .unpin = DOUBLE_FIND(cuda, double_cuda_unpin)};
    dlclose(cuda);
    gdr_t gdr = made.pin ? malloc(sizeof(*gdr)) : NULL;
    if (!gdr)
        return ENODEV;
    *gdr = made;
    LL_PREPEND(connections, gdr);
    *connection = gdr;
    return 0;
}

gdr_t gdr_open(void)
{
    gdr_t gdr = NULL;
    if (sim_enter(__func__) == 0)
        open_connection(&gdr);
    sim_unlock();
    return gdr;
}

static bool is_open(gdr_t gdr)
{
    for (gdr_t known = connections; known; known = known->next)
        if (known == gdr)
            return true;
    sim_violation("a connection that is not open was used");
    return false;
}

static struct pin *pin_of(gdr_mh_t handle)
{
    for (struct pin *pin = pins; pin; pin = pin->next)
        if ((uintptr_t)pin == handle.h)
            return pin;
    sim_violation("a handle that is not pinned was used");
    return NULL;
}

static void unpin(struct pin *pin)
{
    pin->gdr->unpin(&pin->memory);
    DL_DELETE(pins, pin);
    free(pin);
    sim_count(DOUBLE_CLOSES, 1);
    sim_count(DOUBLE_MAPPINGS, -1);
}

int gdr_close(gdr_t gdr)
{
    GDR_CALL();
    if (!is_open(gdr))
        return EINVAL;
    struct pin *pin = NULL;
    struct pin *next = NULL;
    DL_FOREACH_SAFE (pins, pin, next)
        if (pin->gdr == gdr)
            unpin(pin);
    LL_DELETE(connections, gdr);
    free(gdr);
    return 0;
}

int gdr_pin_buffer(gdr_t gdr, unsigned long address, size_t size, uint64_t token, uint32_t va_space,
                   gdr_mh_t *handle)
{
    GDR_CALL();
    if (!is_open(gdr) || !address || !size || token || va_space || !handle)
        return EINVAL;
    struct pin *pin = calloc(1, sizeof(*pin));
    if (!pin)
        return ENOMEM;
    unsigned long start = address / GDR_PAGE_SIZE * GDR_PAGE_SIZE;
    unsigned long end = (address + size + GDR_PAGE_SIZE - 1) / GDR_PAGE_SIZE * GDR_PAGE_SIZE;
    if (!gdr->pin((const char *)start, end - start, gdr->persistent, &pin->memory)) {
        free(pin);
        return EINVAL;
    }
    pin->gdr = gdr;
    pin->address = address;
    DL_PREPEND(pins, pin);
    sim_count(DOUBLE_OPENS, 1);
    sim_count(DOUBLE_MAPPINGS, 1);
    handle->h = (uintptr_t)pin;
    return 0;
}

int gdr_unpin_buffer(gdr_t gdr, gdr_mh_t handle)
{
    GDR_CALL();
    struct pin *pin = pin_of(handle);
    if (!pin || pin->gdr != gdr)
        return EINVAL;
    unpin(pin);
    return 0;
}

/* Up to release 2.4 a free takes the CPU's mapping away. */
static bool is_revoked(const struct pin *pin)
{
    return !pin->gdr->persistent && pin->gdr->freed(&pin->memory);
}

int gdr_map(gdr_t gdr, gdr_mh_t handle, void **va, size_t size)
{
    GDR_CALL();
    struct pin *pin = pin_of(handle);
    if (!pin || pin->gdr != gdr || !va)
        return EINVAL;
    if (gdr->opener != getpid())
        return EACCES;
    if (pin->mapped_size)
        return EAGAIN;
    if (pin->address % GDR_PAGE_SIZE != 0 || !size || size > pin->memory.size || is_revoked(pin))
        return EINVAL;
    pin->mapped_size = size;
    *va = pin->memory.view;
    return 0;
}

int gdr_unmap(gdr_t gdr, gdr_mh_t handle, void *va, size_t size)
{
    GDR_CALL();
    struct pin *pin = pin_of(handle);
    if (!pin || pin->gdr != gdr || !pin->mapped_size)
        return EINVAL;
    if (va != pin->memory.view || size != pin->mapped_size)
        sim_violation("gdr_unmap was not given what gdr_map made");
    pin->mapped_size = 0;
    return 0;
}

static int describe(gdr_t gdr, gdr_mh_t handle, struct gdr_info *info)
{
    const struct pin *pin = pin_of(handle);
    if (!pin || pin->gdr != gdr || !info)
        return EINVAL;
    *info = (struct gdr_info){.va = pin->address / GDR_PAGE_SIZE * GDR_PAGE_SIZE,
                              .mapped_size = pin->memory.size,
                              .page_size = GDR_PAGE_SIZE,
                              .flags = pin->mapped_size && !is_revoked(pin) ? 3 : 0};
    return 0;
}

int gdr_get_info(gdr_t gdr, gdr_mh_t handle, struct gdr_info *info)
{
    GDR_CALL();
    return describe(gdr, handle, info);
}

int gdr_get_info_v2(gdr_t gdr, gdr_mh_t handle, struct gdr_info_v2 *info)
{
    GDR_CALL();
    int error = info ? describe(gdr, handle, &info->common) : EINVAL;
    if (error == 0)
        info->mapping_type = info->common.flags != 0; /* none, or write-combining */
    return error;
}

int gdr_get_callback_flag(gdr_t gdr, gdr_mh_t handle, int *flag)
{
    GDR_CALL();
    const struct pin *pin = pin_of(handle);
    if (!pin || pin->gdr != gdr || !flag)
        return EINVAL;
    *flag = is_revoked(pin);
    return 0;
}

/* The real library checks nothing but that the handle is mapped; the rest would crash. */
static int copy(gdr_mh_t handle, const void *mapped, void *dst, const void *src, size_t size)
{
    const struct pin *pin = pin_of(handle);
    if (!pin || !pin->mapped_size)
        return EINVAL;
    if (size == 0)
        return 0;
    size_t offset = (uintptr_t)mapped - (uintptr_t)pin->memory.view;
    if (offset > pin->mapped_size || size > pin->mapped_size - offset || is_revoked(pin) ||
        pin->gdr->opener != getpid()) {
        sim_violation("a copy touched addresses that are not mapped");
        return EFAULT;
    }
    memcpy(dst, src, size);
    return 0;
}

int gdr_copy_to_mapping(gdr_mh_t handle, void *dst, const void *src, size_t size)
{
    SIM_CALL();
    return copy(handle, dst, dst, src, size);
}

int gdr_copy_from_mapping(gdr_mh_t handle, void *dst, const void *src, size_t size)
{
    SIM_CALL();
    return copy(handle, src, dst, src, size);
}
