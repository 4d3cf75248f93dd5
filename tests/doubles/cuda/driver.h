/* What the files of the CUDA double share. All of it is under the core's lock. */
#ifndef DOUBLE_CUDA_DRIVER_H
#define DOUBLE_CUDA_DRIVER_H

#include "api.h"
#include "sim.h"

#include <uthash.h>

/* Each function is hidden under another symbol. Its own is exported by a stub of exports.c. */
#define HIDDEN_SYMBOL(name, suffix) "hidden_" #name #suffix
/* NOLINTBEGIN(bugprone-macro-parentheses): a parameter list cannot have more */
#define DECLARE(name, suffix, since, parameters)                                                   \
    int name##suffix parameters __asm__(HIDDEN_SYMBOL(name, suffix));
/* NOLINTEND(bugprone-macro-parentheses) */
CU_FUNCTIONS(DECLARE)
CU_OTHER_VERSIONS(DECLARE)
#undef DECLARE

/* Returns from the caller unless the expression gives CU_OK. */
#define TRY(expression)                                                                            \
    do {                                                                                           \
        int try_result = (expression);                                                             \
        if (try_result != CU_OK)                                                                   \
            return try_result;                                                                     \
    } while (0)
#define REQUIRE(condition, code) TRY((condition) ? CU_OK : (code))
/* The first statement of every function that needs cuInit. */
#define CU_CALL()                                                                                  \
    SIM_CALL();                                                                                    \
    REQUIRE(sim_started(), CU_NOT_INITIALIZED);                                                    \
    REQUIRE(!in_host_function, CU_NOT_PERMITTED)
extern _Thread_local bool in_host_function;
/* For a call that a graph capture forbids. */
#define UNSAFE_IN_CAPTURE() REQUIRE(!sim_capture_unsafe_call(), CU_STREAM_CAPTURE_UNSUPPORTED)

enum {
    DRIVER_VERSION = 13000
};

/* A region's kind. Its domain is its context; VMM and pool memory belong to none. */
enum memory_kind {
    MEMORY_LEGACY,
    MEMORY_MANAGED,
    MEMORY_PINNED,
    MEMORY_VMM,  /* data is its cu_allocation */
    MEMORY_POOL, /* data is its cu_pool */
};

/* The start of whatever the program has a handle to, so that a bad handle can be told. */
enum object_type {
    OBJECT_CONTEXT,
    OBJECT_EVENT,
    OBJECT_GRAPH,
    OBJECT_ALLOCATION,
    OBJECT_POOL,
};
struct object {
    const void *self;
    enum object_type type;
    UT_hash_handle hh;
};

struct cu_context {
    struct object object;
    _Atomic uint64_t id; /* 0 once it is destroyed or reset */
    int device;
    bool primary;
    long retains;
    unsigned zeroed_limits;
    sim_block_t overhead;
    struct sim_stream *default_stream;
    struct thread_stream *thread_streams;
};

/* library.c */
void *object_create(enum object_type type, size_t size); /* zeroed */
bool object_is(const void *handle, enum object_type type);
void object_destroy(struct object *object);
int result_of(enum sim_status status);
int check_device(int device);

/* context.c */
int context_current(cu_context *context);

/* memory.c. A free or an unmap is under way while its region is `unlisted`. */
void memory_begin_free(struct sim_region *region); /* waits */

/* ipc.c */
void ipc_lose(struct sim_region *region); /* with its context */

/* shareable.c: what VMM allocations and pools have in common */
struct shareable {
    sim_block_t block;
    int device; /* SIM_HOST too; 0 stands in for one that is not visible */
    int physical;
    int handle_types;
    bool imported;
};
int shareable_create(struct shareable *memory, enum memory_kind kind, int handle_types,
                     struct cu_location location, size_t size, size_t charge);
int shareable_export(const struct shareable *memory, int type, void *handle);
int shareable_import(struct shareable *memory, enum memory_kind kind, int type, void *handle);
void shareable_release(struct shareable *memory);
/* Applies a list of changes to a mask of devices. */
int shareable_access(const struct shareable *memory, const struct cu_access *list, size_t count,
                     unsigned *access);
/* Both kinds of object begin like this. */
struct shareable_object {
    struct object object;
    struct shareable memory;
};

/* pool.c */
void pool_free(struct sim_region *region);

/* stream.c */
int stream_find(cu_stream handle, struct sim_stream **stream);
/* The same, for putting work into it. */
int stream_use(cu_stream handle, struct sim_stream **stream);
int stream_submit(cu_stream handle, const struct sim_work *work);
void stream_forget_context(cu_context context);

#endif
