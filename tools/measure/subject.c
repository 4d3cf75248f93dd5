/* The library's ways to reach a buffer, and the driver's. */
#include "tools/measure/subject.h"

#include "tools/measure/vendor.h"
#include "tools/text.h"

static void export(ticket_t *ticket, void *ptr, size_t size)
{
    must(ipc_handle_export(ticket, ptr, size));
}

static void acquire_explicit(ipccache_ref_t *ref, const ticket_t *ticket)
{
    must(ipc_handle_acquire(ref, ticket, 0));
}

static void acquire_current(ipccache_ref_t *ref, const ticket_t *ticket)
{
    must(ipc_handle_acquire(ref, ticket, IPCCACHE_CURRENT_DEVICE));
}

static void release(ipccache_ref_t *ref, const ticket_t *ticket)
{
    (void)ticket;
    must(ipc_handle_release(ref));
}

static void native_get(ticket_t *ticket, void *ptr, size_t size)
{
    (void)size;
    must(ipc_handle_get(ticket, ptr));
}

static void native_open(ipccache_ref_t *ref, const ticket_t *ticket)
{
    must(ipc_handle_open(&ref->ptr, ticket));
}

static void native_close(ipccache_ref_t *ref, const ticket_t *ticket)
{
    (void)ticket;
    must(ipc_handle_close(ref->ptr));
}

static void driver_get(ticket_t *ticket, void *ptr, size_t size)
{
    (void)size;
    vendor_must(vendor_tools()->get(ticket, ptr), "get a handle");
}

static void driver_open(ipccache_ref_t *ref, const ticket_t *ticket)
{
    vendor_must(vendor_tools()->open(&ref->ptr, ticket), "open a handle");
}

static void driver_close(ipccache_ref_t *ref, const ticket_t *ticket)
{
    (void)ticket;
    vendor_must(vendor_tools()->close(ref->ptr), "close a handle");
}

SUBJECT_CYCLE(cycle_explicit, acquire_explicit, release)
SUBJECT_CYCLE(cycle_current, acquire_current, release)
SUBJECT_CYCLE(cycle_native, native_open, native_close)
SUBJECT_CYCLE(cycle_driver, driver_open, driver_close)

const struct subject subject_explicit = {.name = "acquire + release",
                                         .share = export,
                                         .take = acquire_explicit,
                                         .give_back = release,
                                         .cycle = cycle_explicit};
const struct subject subject_current = {.name = "acquire + release, current device",
                                        .share = export,
                                        .take = acquire_current,
                                        .give_back = release,
                                        .cycle = cycle_current};
const struct subject subject_native = {.name = "open + close",
                                       .share = native_get,
                                       .take = native_open,
                                       .give_back = native_close,
                                       .cycle = cycle_native};
const struct subject subject_driver = {.name = "driver open + close",
                                       .share = driver_get,
                                       .take = driver_open,
                                       .give_back = driver_close,
                                       .cycle = cycle_driver};
