/* Copies between local memory and a descriptor's range, or between two local ranges. */
#ifndef IPCCACHE_COPY_H
#define IPCCACHE_COPY_H

#include <ipccache.h>
#include <stdbool.h>

/* A read or a write. The local range has been checked, and the rest has not. */
struct copy_request {
    const ipccache_desc_t *desc;
    size_t offset, size;
    void *local;
    void *stream;
    bool write;
};

ipccache_status_t copy_remote(const struct copy_request *request);
ipccache_status_t copy_local(void *dst, const void *src, size_t size, void *stream);

#endif
