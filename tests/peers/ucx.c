/* UCX 1.22's CUDA IPC cache, entered where its own transfers enter it.
 *
 * UCX hooks memory calls and signals, so it is loaded only by a process that measures it. */
#include "peers.h"

#include <stddef.h>

#ifndef UCT_LIBRARY
const struct subject *const peer_ucx = NULL;
const struct sender *const peer_ucx_sender = NULL;
#else

#include "tools/text.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <uct/api/uct.h>

/* The fields of an unpacked key that unmapping needs. UCX installs no header for this, nor for the
 * last three calls below, so the build accepts only the release that they were checked against. */
struct key {
    unsigned char handle[152];
    pid_t pid;
    uintptr_t base;
    size_t size;
    unsigned char uuid[16];
    unsigned pid_namespace;
};
_Static_assert(sizeof(struct key) == 200 && sizeof(struct key) <= sizeof(rkey_t), "UCX's layout");

#define UCT_CALLS(X)                                                                               \
    X(uct_query_components)                                                                        \
    X(uct_release_component_list)                                                                  \
    X(uct_md_config_read)                                                                          \
    X(uct_config_release)                                                                          \
    X(uct_md_open)                                                                                 \
    X(uct_md_mem_reg)                                                                              \
    X(uct_md_mem_dereg)                                                                            \
    X(uct_rkey_unpack)                                                                             \
    X(uct_rkey_release)

static struct {
#define X(name) __typeof__(name) *(name);
    UCT_CALLS(X)
#undef X
    ucs_status_t (*pack)(uct_md_h md, uct_mem_h region, void *ptr, size_t size, const void *options,
                         void *packed);
    ucs_status_t (*map)(const struct key *key, int device, void **ptr, ucs_log_level_t level);
    void (*unmap)(pid_t pid, unsigned pid_namespace, uintptr_t base, const void *ptr, int device,
                  int keep);
    uct_component_h component;
    uct_md_h md;
} ucx;

static void check(ucs_status_t status, const char *what)
{
    if (status != UCS_OK)
        die("UCX cannot %s: status %d; UCX_LOG_LEVEL=debug says more", what, status);
}

static void *found(void *result)
{
    if (!result)
        die("cannot load UCX: %s", dlerror());
    return result;
}

static void load(void)
{
    if (ucx.md)
        return;
    /* At exit UCX calls a driver that has shut down, and logs an error for each mapping. */
    setenv("UCX_LOG_LEVEL", "fatal", 0);
    void *uct = found(dlopen(UCT_LIBRARY, RTLD_NOW));
#define X(name) *(void **)&ucx.name = found(dlsym(uct, #name));
    UCT_CALLS(X)
#undef X
    *(void **)&ucx.pack = found(dlsym(uct, "uct_md_mkey_pack_v2"));

    /* Listing the components has UCX load its modules in its own way. */
    uct_component_h *components;
    unsigned count;
    check(ucx.uct_query_components(&components, &count), "list its components");
    ucx.uct_release_component_list(components);
    void *module = found(dlopen(UCT_CUDA_MODULE, RTLD_NOW));
    ucx.component = found(dlsym(module, "uct_cuda_ipc_component"));
    *(void **)&ucx.map = found(dlsym(module, "uct_cuda_ipc_map_memhandle"));
    *(void **)&ucx.unmap = found(dlsym(module, "uct_cuda_ipc_unmap_memhandle"));

    uct_md_config_t *config;
    check(ucx.uct_md_config_read(ucx.component, NULL, NULL, &config), "read its settings");
    check(ucx.uct_md_open(ucx.component, "cuda_ipc", config, &ucx.md), "open cuda_ipc");
    ucx.uct_config_release(config);
}

static void enrol(struct outbox *outbox)
{
    uct_mem_h region;
    load();
    check(ucx.uct_md_mem_reg(ucx.md, outbox->ptr, outbox->size, UCT_MD_MEM_ACCESS_ALL, &region),
          "register");
    outbox->region = region;
}

static void withdraw(const struct outbox *outbox)
{
    check(ucx.uct_md_mem_dereg(ucx.md, outbox->region), "deregister");
}

static void pack(rkey_t *rkey, const struct outbox *outbox)
{
    static const uint64_t no_options[2];
    check(ucx.pack(ucx.md, outbox->region, outbox->ptr, outbox->size, no_options, rkey),
          "pack a key");
}

static void share(rkey_t *rkey, void *ptr, size_t size)
{
    struct outbox outbox = {.ptr = ptr, .size = size};
    enrol(&outbox);
    pack(rkey, &outbox);
    withdraw(&outbox);
}

static void receive(rkey_t *rkey)
{
    uct_rkey_bundle_t unpacked;
    load();
    check(ucx.uct_rkey_unpack(ucx.component, rkey, &unpacked), "unpack a key");
    memcpy(rkey, (const void *)unpacked.rkey, sizeof(struct key));
    check(ucx.uct_rkey_release(ucx.component, &unpacked), "release a key");
}

static void map(ipccache_ref_t *ref, const rkey_t *rkey)
{
    check(ucx.map((const void *)rkey, 0, &ref->ptr, UCS_LOG_LEVEL_ERROR), "map");
}

static void unmap_as(const ipccache_ref_t *ref, const rkey_t *rkey, int keep)
{
    const struct key *key = (const void *)rkey;
    ucx.unmap(key->pid, key->pid_namespace, key->base, ref->ptr, 0, keep);
}

static void unmap(ipccache_ref_t *ref, const rkey_t *rkey)
{
    unmap_as(ref, rkey, 1);
}

static void drop(const rkey_t *rkey)
{
    ipccache_ref_t ref;
    map(&ref, rkey);
    unmap_as(&ref, rkey, 0);
}

SUBJECT_CYCLE(cycle, map, unmap)

static const struct subject subject = {.name = "UCX",
                                       .share = share,
                                       .receive = receive,
                                       .take = map,
                                       .give_back = unmap,
                                       .cycle = cycle,
                                       .drop = drop};
const struct subject *const peer_ucx = &subject;

SENDER_LOOP(send_messages, pack, map, unmap)

static const struct sender sender = {&subject, enrol, withdraw, send_messages};
const struct sender *const peer_ucx_sender = &sender;

#endif
