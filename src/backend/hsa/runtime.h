/* The program's ROCr, as the HSA back end calls it. */
#ifndef IPCCACHE_BACKEND_HSA_RUNTIME_H
#define IPCCACHE_BACKEND_HSA_RUNTIME_H

#include "backend/rocr/rocr.h"

extern const struct backend backend_hsa;

/* Fixed once hsa_probe() has succeeded. Until hsa_hold() has too, the program may shut ROCr down
 * and start it again, so nothing that ROCr has said of its agents is kept. */
extern struct hsa_runtime {
    struct rocr rocr;
    ROCR_DIRECT_FUNCTIONS(ROCR_FUNCTION_POINTER)
} hsa;

/* bind.c */
ipccache_status_t hsa_probe(void);
bool hsa_owns(const void *function);
/* Before the first export or mapping: keeps the program's hsa_shut_down from ending ROCr. */
ipccache_status_t hsa_hold(void);
/* SUCCESS for 0; else sets the error, and picks the status. */
ipccache_status_t hsa_check(const char *call, int code);

/* device.c. A device's ordinal is its place among ROCr's GPU agents. */
int hsa_device_count(void);
ipccache_status_t hsa_device_uuid(int device, unsigned char uuid[BACKEND_UUID_SIZE]);
ipccache_status_t hsa_get_context(int device, struct backend_context *ctx);
bool hsa_free_bytes(const struct backend_context *ctx, size_t *bytes);
ipccache_status_t hsa_peer_devices(int device, int peer, bool enable);
bool hsa_reachable(const void *ptr, const void *agents, unsigned count);
/* *device is -1 for an agent that is no GPU. */
ipccache_status_t hsa_device_of_agent(uint64_t agent, int *device);
/* Whether the device has a path to that agent's memory. */
ipccache_status_t hsa_device_find_path(int device, uint64_t owner, bool *exists);

/* ids.c */
uint64_t hsa_id_of(const struct rocr_pointer_info *info);
ipccache_status_t hsa_watch(const struct backend_memory *memory, struct backend_share *share,
                            backend_free_fn *freed);

/* ipc.c */
extern const struct backend_kind hsa_ipc_kind;
ipccache_status_t hsa_ipc_inspect(const unsigned char *bytes, struct backend_traits *traits);
ipccache_status_t hsa_query(const void *ptr, struct backend_memory *memory);
uint64_t hsa_identify(const void *ptr);
void *hsa_close_base(void *ptr);

/* copy.c */
extern const struct backend_streams hsa_streams;

#endif
