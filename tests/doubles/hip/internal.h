/* What the files of the HIP double share. release.c picks the release. */
#ifndef DOUBLE_HIP_INTERNAL_H
#define DOUBLE_HIP_INTERNAL_H

#include "api.h"
#include "sim.h"

/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator */
#define EXPORTED(name, parameters) DOUBLE_EXPORT int name parameters;
HIP_FUNCTIONS(EXPORTED)
HIP_TOOL_FUNCTIONS(EXPORTED)
HIP_TEST_FUNCTIONS(EXPORTED)
ROCR_FUNCTIONS(EXPORTED)
ROCR_DMABUF_FUNCTIONS(EXPORTED)
ROCR_VMM_FUNCTIONS(EXPORTED)
DOUBLE_EXPORT const char *hipGetErrorName(int code);
DOUBLE_EXPORT int hipGetStreamDeviceId(void *stream);

extern const int double_hip_version;

/* What is known of AMD's development branch only, and not of any release. */
static inline bool is_development(void)
{
    return double_hip_version >= HIP_RELEASE(7, 18);
}

/* First statement of a HIP function, which then returns through answer(). Starts the runtime. */
#define HIP_CALL()                                                                                 \
    __attribute__((cleanup(sim_leave_scope))) const int refusal = enter(__func__);                 \
    if (refusal)                                                                                   \
    return answer(refusal)
int enter(const char *function);
/* Records the code as the thread's last error, if it is a failure. */
int answer(int code);
/* For what makes the real runtime crash or abort. Gives a code to fail with. */
int crash(const char *function, const char *why);

int current_device(void);
bool is_device(int device);
bool dmabuf_mode(void);

enum kind {
    KIND_DEVICE,
    KIND_PINNED,
    KIND_MANAGED,
    KIND_IMPORT,
    KIND_CHUNK,
    KIND_HEAP, /* a piece of a pool's VMM heap */
};

/* A region's `data`, except for a chunk's. */
struct object {
    size_t size;           /* as asked for; the region is whole pages */
    void *pool;            /* that it came from, or NULL */
    bool cached;           /* freed into that pool, and still mapped */
    unsigned char key[40]; /* an import's ROCr bytes and offset */
    bool exported;         /* in dma-buf mode */
    void *user_data;       /* ROCr's */
    rocr_free_callback on_free;
    void *on_free_arg;
};

size_t size_of(const struct sim_region *region);
void region_free(struct sim_region *region); /* waits, if it has a callback */
void pools_trim(int device);
/* What HIP, as opposed to ROCr, has at an address. */
struct sim_region *listed_at(const void *ptr);
/* Drops one of an import's references. */
void import_release(struct sim_region *region);

/* ROCr's socket of dma-buf mode. */
bool socket_serve(void);
/* The dma-buf's descriptor, or -1. Waits. */
int socket_ask(uint32_t pid, uint64_t address);
/* The block of an allocation at that address for which a handle has been made, or 0. */
sim_block_t exported_block(uint64_t address);

void *domain_of(int device);
/* NULL for a bad handle. */
struct sim_stream *stream_of(void *handle);
void wait_null_stream(int device); /* waits */
void streams_reset(int device);

#endif
