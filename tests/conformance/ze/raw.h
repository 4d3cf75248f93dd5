/* Steps that the Level Zero tests take with the vendor directly. */
#ifndef CONFORMANCE_ZE_RAW_H
#define CONFORMANCE_ZE_RAW_H

#include "harness/test.h"
#include "kits/ze.h"

/* For TEST(): run on the double, as these releases of the driver. */
#define ON_DOUBLE(...) .needs = CAP_DOUBLE, .in.env = {__VA_ARGS__}
#define RELEASE(number) "DOUBLE_ZE_DRIVER=" #number
#define POOLS "DOUBLE_ZE_POOLS=1"
#define STALE_FDS "DOUBLE_ZE_STALE_FDS=1"
/* For a test that watches a handle's fd by its number: the library's threads may take a low number
 * at any moment. */
#define HIGH_FDS "DOUBLE_ZE_FIRST_FD=200"

#define CONTEXT ((ze_context_handle_t)ze_tools_runtime.context)
#define DEVICE(ordinal) ((ze_device_handle_t)ze_tools_runtime.devices[ordinal])

/* A filled allocation and the vendor's own handle of it, written over 0xee bytes. */
struct raw {
    void *ptr;
    size_t size;
    unsigned seed;
    ze_ipc_mem_handle_t handle;
};

/* Each runs in `peer`, or with NULL in this process. */
struct raw raw_share(struct peer *peer, size_t size);
void raw_free(struct peer *peer, struct raw *raw);

void *raw_open(ze_ipc_mem_handle_t handle);
/* Whether the vendor's open of `handle` shows that allocation's contents. */
bool raw_leads_to(ze_ipc_mem_handle_t handle, const struct raw *raw);

int handle_fd(const void *handle);
bool fd_is_open(int fd);
/* Skips the test under a loader that has no zeMemPutIpcHandle. */
void need_new_loader(void);

#endif
