/* ROCr's GPU agents: their ordinals, their identities, and the paths between them. */
#include "backend/hsa/runtime.h"
#include "base/error.h"

#include <stdio.h>
#include <string.h>

struct gpus {
    int count;
    uint64_t agents[BACKEND_MAX_DEVICES];
};

static int gpus_add(uint64_t agent, void *arg)
{
    struct gpus *gpus = arg;
    int type = 0;
    int code = hsa.rocr.hsa_agent_get_info(agent, ROCR_AGENT_TYPE, &type);
    if (code == 0 && type == ROCR_AGENT_GPU && gpus->count < BACKEND_MAX_DEVICES)
        gpus->agents[gpus->count++] = agent;
    return code;
}

static ipccache_status_t gpus_list(struct gpus *gpus)
{
    gpus->count = 0;
    return hsa_check("hsa_iterate_agents", hsa.rocr.hsa_iterate_agents(gpus_add, gpus));
}

int hsa_device_count(void)
{
    struct gpus gpus;
    return gpus_list(&gpus) == IPCCACHE_SUCCESS ? gpus.count : 0;
}

static ipccache_status_t device_agent(int device, uint64_t *agent)
{
    struct gpus gpus;
    *agent = 0;
    ipccache_status_t status = gpus_list(&gpus);
    if (status != IPCCACHE_SUCCESS)
        return status;
    if (device < 0 || device >= gpus.count)
        return error_set(IPCCACHE_ERR_INVALID, "there is no device %d; ROCr shows this process %d",
                         device, gpus.count);
    *agent = gpus.agents[device];
    return IPCCACHE_SUCCESS;
}

ipccache_status_t hsa_device_of_agent(uint64_t agent, int *device)
{
    struct gpus gpus;
    ipccache_status_t status = gpus_list(&gpus);
    for (*device = gpus.count - 1; *device >= 0 && gpus.agents[*device] != agent;)
        --*device;
    return status;
}

/* The same bytes as HIP's, so that each finds the device of the other's descriptors. */
static int agent_read_uuid(uint64_t agent, unsigned char uuid[BACKEND_UUID_SIZE])
{
    char text[sizeof("GPU-") + BACKEND_UUID_SIZE] = {0};
    int code = hsa.rocr.hsa_agent_get_info(agent, ROCR_AGENT_UUID, text);
    memcpy(uuid, text + strlen("GPU-"), BACKEND_UUID_SIZE);
    if (code != 0 || memcmp(uuid, "XX", 2) != 0)
        return code;
    /* Every card without a serial number has that UUID. Its slot tells it from the others. */
    uint32_t domain = 0;
    uint32_t location = 0;
    code = hsa.rocr.hsa_agent_get_info(agent, ROCR_AGENT_PCI_DOMAIN, &domain);
    if (code == 0)
        code = hsa.rocr.hsa_agent_get_info(agent, ROCR_AGENT_PCI_LOCATION, &location);
    memset(uuid, 0, BACKEND_UUID_SIZE);
    (void)snprintf((char *)uuid, BACKEND_UUID_SIZE, "%04x:%02x:%02x.%x", domain & 0xffff,
                   location >> 8 & 0xff, location >> 3 & 0x1f, location & 7);
    return code;
}

ipccache_status_t hsa_device_uuid(int device, unsigned char uuid[BACKEND_UUID_SIZE])
{
    uint64_t agent;
    ipccache_status_t status = device_agent(device, &agent);
    return status == IPCCACHE_SUCCESS
               ? hsa_check("hsa_agent_get_info", agent_read_uuid(agent, uuid))
               : status;
}

/* ROCr has no reset, and no current device. Mappings for callers who name none are counted as
 * device 0's, whether or not that has a path to them. */
ipccache_status_t hsa_get_context(int device, struct backend_context *ctx)
{
    uint64_t agent;
    *ctx = (struct backend_context){.device = device == IPCCACHE_CURRENT_DEVICE ? 0 : device};
    return device_agent(ctx->device, &agent);
}

bool hsa_free_bytes(const struct backend_context *ctx, size_t *bytes)
{
    uint64_t agent;
    error_mute(true);
    bool found = ctx && device_agent(ctx->device, &agent) == IPCCACHE_SUCCESS;
    error_mute(false);
    return found && hsa.rocr.hsa_agent_get_info(agent, ROCR_AGENT_FREE_MEMORY, bytes) == 0;
}

struct path {
    uint64_t from;
    bool exists;
};

static int path_try_pool(uint64_t pool, void *arg)
{
    struct path *path = arg;
    int segment = 0;
    int access = ROCR_ACCESS_NEVER;
    int code = hsa.hsa_amd_memory_pool_get_info(pool, ROCR_POOL_SEGMENT, &segment);
    if (code == 0 && segment == ROCR_SEGMENT_GLOBAL)
        code = hsa.hsa_amd_agent_memory_pool_get_info(path->from, pool, ROCR_AGENT_POOL_ACCESS,
                                                      &access);
    path->exists |= access != ROCR_ACCESS_NEVER;
    return code;
}

/* The owner is 0 if it is hidden from this process. ROCr's attach is then the only judge. */
ipccache_status_t hsa_device_find_path(int device, uint64_t owner, bool *exists)
{
    struct path path = {0};
    *exists = true;
    ipccache_status_t status = device_agent(device, &path.from);
    if (status != IPCCACHE_SUCCESS || !owner || owner == path.from)
        return status;
    status = hsa_check("hsa_amd_agent_iterate_memory_pools",
                       hsa.hsa_amd_agent_iterate_memory_pools(owner, path_try_pool, &path));
    *exists = path.exists;
    return status;
}

static ipccache_status_t device_check_path(int device, uint64_t owner)
{
    bool exists;
    ipccache_status_t status = hsa_device_find_path(device, owner, &exists);
    if (status != IPCCACHE_SUCCESS || exists)
        return status;
    int other;
    (void)hsa_device_of_agent(owner, &other);
    return error_set(IPCCACHE_ERR_ACCESS, "device %d has no path to the memory of device %d",
                     device, other);
}

/* A mapping is made for every GPU that has a path, so there is only the path to check. */
ipccache_status_t hsa_peer_devices(int device, int peer, bool enable)
{
    uint64_t owner;
    ipccache_status_t status = enable ? device_agent(device, &owner) : IPCCACHE_SUCCESS;
    return enable && status == IPCCACHE_SUCCESS ? device_check_path(peer, owner) : status;
}

bool hsa_reachable(const void *ptr, const void *agents, unsigned count)
{
    uint64_t owner = rocr_info(&hsa.rocr, ptr).owner;
    bool reachable = owner != 0;
    error_mute(true);
    for (unsigned i = 0; i < count && reachable; i++) {
        int device;
        reachable =
            hsa_device_of_agent(((const uint64_t *)agents)[i], &device) == IPCCACHE_SUCCESS &&
            device_check_path(device, owner) == IPCCACHE_SUCCESS;
    }
    error_mute(false);
    return reachable;
}
