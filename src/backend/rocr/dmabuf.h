/* Device memory in ROCr's dma-buf mode. */
#ifndef IPCCACHE_BACKEND_ROCR_DMABUF_H
#define IPCCACHE_BACKEND_ROCR_DMABUF_H

#include "backend/rocr/handle.h"
#include "backend/rocr/rocr.h"

/* Makes a handle with `get`, which ends in hsa_amd_ipc_memory_create, and gives its code. */
int rocr_dmabuf_get(const struct rocr *rocr, ipccache_vendor_get_fn get, void *handle, void *ptr);
/* In either mode. The part has no fd unless the holder can use one. `check_allocated` gives STALE
 * if the address no longer holds that memory. */
ipccache_status_t
rocr_dmabuf_share_part(const struct rocr *rocr, const struct backend_memory *memory,
                       enum rocr_mode mode,
                       ipccache_status_t (*check_allocated)(const struct backend_memory *memory),
                       struct backend_part *part);

/* One open of a handle. */
struct rocr_import {
    const struct rocr *rocr;
    const struct backend_request *request;
    struct backend_mapping *mapping;
    const void *handle;    /* the back end's own, for `attach` */
    const uint32_t *words; /* ROCr's part of it */
    enum rocr_mode mode;
    /* The runtime's own open, with these words in the handle. If `relayed`, they name a socket of
     * this process in place of the owner. */
    int (*attach)(const struct rocr_import *import, const uint32_t *words, bool relayed);
    int refused; /* its code when ROCr does not import the memory */

    /* Results. */
    int code;
    bool leaked; /* ROCr will keep the memory after the close */
};

/* Gets the handle's dma-buf from its owner, for the caller to close. Leaves it -1 if that is best
 * left to ROCr. */
ipccache_status_t rocr_dmabuf_fetch(const struct rocr_import *import, int *dmabuf);
/* SUCCESS if it came as far as import->attach. */
ipccache_status_t rocr_dmabuf_open(struct rocr_import *import, int dmabuf);

#endif
