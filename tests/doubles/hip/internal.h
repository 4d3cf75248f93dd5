/* What the files of the HIP double share. One source serves every release; release.c picks it. */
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
ROCR_VMM_FUNCTIONS(EXPORTED)
DOUBLE_EXPORT const char *hipGetErrorName(int code);

extern const int double_hip_version;

static inline bool from(int major, int minor)
{
    return double_hip_version >= HIP_RELEASE(major, minor);
}

/* What is known of AMD's development branch only, and not of any release. */
static inline bool is_development(void)
{
    return from(7, 18);
}

/* First statement of a HIP function, which then returns through answer(). Starts the runtime. */
#define HIP_CALL()                                                                                 \
    __attribute__((cleanup(sim_leave_scope))) const int refusal = enter(__func__);                 \
    if (refusal)                                                                                   \
    return answer(refusal)
int enter(const char *function);
/* Records the code as the thread's last error, in this release's way. */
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
    KIND_HEAP, /* from 7.0, a piece of a pool's VMM heap */
};

/* A region's `data`, except for a chunk's. */
struct object {
    size_t size;           /* as asked for; the region is whole pages */
    void *pool;            /* that it came from, or NULL */
    bool cached;           /* freed into that pool, and still mapped */
    unsigned char key[40]; /* an import's ROCr bytes and offset */
};

size_t size_of(const struct sim_region *region);
void region_free(struct sim_region *region);
void pools_trim(int device);

void *domain_of(int device);
/* NULL for a bad handle. */
struct sim_stream *stream_of(void *handle);
void wait_null_stream(int device); /* waits */
void streams_reset(int device);

#endif
