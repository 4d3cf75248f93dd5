/* The library's ways to reach a buffer, and the driver's. */
#include "tools/measure/subject.h"

#include "tools/measure/vendor.h"
#include "tools/text.h"

static void descriptor_export(rkey_t *rkey, void *ptr, size_t size)
{
    must(ipc_handle_export(rkey, ptr, size));
}

static void descriptor_acquire_explicit(ipccache_ref_t *ref, const rkey_t *rkey)
{
    must(ipc_handle_acquire(ref, rkey, 0));
}

static void descriptor_acquire_current(ipccache_ref_t *ref, const rkey_t *rkey)
{
    must(ipc_handle_acquire(ref, rkey, IPCCACHE_CURRENT_DEVICE));
}

static void descriptor_release(ipccache_ref_t *ref, const rkey_t *rkey)
{
    (void)rkey;
    must(ipc_handle_release(ref));
}

static void native_get(rkey_t *rkey, void *ptr, size_t size)
{
    (void)size;
    must(ipc_handle_get(rkey, ptr));
}

static void native_open(ipccache_ref_t *ref, const rkey_t *rkey)
{
    must(ipc_handle_open(&ref->ptr, rkey));
}

static void native_close(ipccache_ref_t *ref, const rkey_t *rkey)
{
    (void)rkey;
    must(ipc_handle_close(ref->ptr));
}

static void driver_get(rkey_t *rkey, void *ptr, size_t size)
{
    (void)size;
    vendor_must(vendor_tools()->get(rkey, ptr), "get a handle");
}

static void driver_open(ipccache_ref_t *ref, const rkey_t *rkey)
{
    vendor_must(vendor_tools()->open(&ref->ptr, rkey), "open a handle");
}

static void driver_close(ipccache_ref_t *ref, const rkey_t *rkey)
{
    (void)rkey;
    vendor_must(vendor_tools()->close(ref->ptr), "close a handle");
}

SUBJECT_CYCLE(cycle_explicit, descriptor_acquire_explicit, descriptor_release)
SUBJECT_CYCLE(cycle_current, descriptor_acquire_current, descriptor_release)
SUBJECT_CYCLE(cycle_native, native_open, native_close)
SUBJECT_CYCLE(cycle_driver, driver_open, driver_close)

const struct subject subject_explicit = {.name = "acquire + release",
                                         .share = descriptor_export,
                                         .take = descriptor_acquire_explicit,
                                         .give_back = descriptor_release,
                                         .cycle = cycle_explicit};
const struct subject subject_current = {.name = "acquire + release, current device",
                                        .share = descriptor_export,
                                        .take = descriptor_acquire_current,
                                        .give_back = descriptor_release,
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
