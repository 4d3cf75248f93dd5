/* The simulated GPUs under every double: devices, memory shared between processes, and streams.
 *
 * One lock guards all of this and the vendor's own state. A vendor's function takes it with
 * SIM_CALL(); everything here needs it held, unless it says otherwise. Functions marked "waits"
 * drop it meanwhile, so look objects up again afterwards. A device is this process's ordinal. */
#ifndef DOUBLE_SIM_H
#define DOUBLE_SIM_H

#include "control.h"

enum {
    SIM_MAX_DEVICES = 8,
    SIM_HOST = -1,         /* as a device: host memory, which every device reaches */
    SIM_HIDDEN = -2,       /* as a device: one that this process does not see */
    SIM_GRANULE = 2 << 20, /* blocks, mappings and reservations are multiples of it */
    SIM_SMALL = 1 << 20,   /* the largest allocation that can share a block */
    SIM_SLICE_ALIGN = 512,
    SIM_KEYS = 1 << 20,
};

enum sim_status {
    SIM_OK,
    SIM_INVALID,
    SIM_NO_MEMORY, /* or no addresses, mappings or descriptors */
    SIM_GONE,      /* nobody holds that block any more */
    SIM_OVERLAP,
};

/* ---- The runtime (runtime.c) ---- */

/* Each double defines this. */
extern const struct sim_vendor {
    const char *name;            /* for messages and file names */
    const char *visible_devices; /* the variable that lists them, as in "1,0" */
    int torn_down;               /* the code of every call after teardown */
    int forked;                  /* and in a child forked after sim_start() */
} sim_vendor;

/* First statement of a vendor's function: counts the call, returns an injected failure, and holds
 * the lock until the function returns. */
#define SIM_CALL()                                                                                 \
    __attribute__((cleanup(sim_leave_scope))) const int sim_refusal = sim_enter(__func__);         \
    if (sim_refusal)                                                                               \
    return (SIM_RESULT)sim_refusal
#ifndef SIM_RESULT /* what the vendor's functions return */
#define SIM_RESULT int
#endif
/* Its halves. sim_enter() takes the lock whatever it gives: 0, or the code to fail with. */
int sim_enter(const char *name);
void sim_leave_scope(const int *unused);
void sim_lock(void);
void sim_unlock(void);
/* Needs no lock. False if sim_enter() might refuse or hold a call, so that a query on the hit path
 * can skip it, and the counting, otherwise. */
bool sim_undisturbed(void);

/* Joins the devices in DOUBLE_DIR; may be repeated. False if there is no device. */
bool sim_start(void);
bool sim_started(void); /* needs no lock */
/* The vendor counts DOUBLE_OPENS, _CLOSES, _IMPORTS and _CONTEXTS; the rest is done here. */
void sim_count(enum double_counter counter, long change);
__attribute__((format(printf, 1, 2))) void sim_violation(const char *format, ...);
/* A number from the environment. Needs no lock. */
long sim_setting(const char *variable, long fallback);
void sim_sleep(uint64_t microseconds); /* waits */
/* Waits for the end of some work, or for sim_wake(). May return early. */
void sim_wait(void);
void sim_wake(void);

/* ---- Devices and processes (machine.c) ---- */

int sim_device_count(void);
/* The number that all processes agree on, and back: SIM_HIDDEN if it is not visible here. */
int sim_device_physical(int device);
int sim_device_ordinal(int physical);
void sim_device_uuid(int device, unsigned char uuid[16]);
size_t sim_device_total(void);
size_t sim_device_free(int device);
/* Between physical devices. Devices 0 and 1 have a path; any other has one only to itself. */
bool sim_has_path(int physical, int other_physical);

/* DOUBLE_PID, else the real one. */
int sim_pid(void);
/* Unique among the living, and reused after a death: sim_pid(), plus in the high half the number of
 * others that pretend to have that pid. So a bare pid names its first living claimant. */
typedef uint64_t sim_process_t;
sim_process_t sim_process(void);
bool sim_process_alive(sim_process_t process);

/* ---- Blocks: physical memory, pinned by a living holder or an open fd (block.c) ---- */

typedef uint64_t sim_block_t; /* valid in every process, never 0, never repeated */

struct sim_block_info {
    size_t size;
    int physical; /* or SIM_HOST */
    sim_process_t creator;
    uint64_t serial;  /* counts its creator's blocks from 1 */
    uint64_t note[2]; /* the vendor's own; zero at first */
};

/* Zero-filled and held once. `charge` bytes of it are taken from the device's free memory. */
enum sim_status sim_block_create(int device, size_t size, size_t charge, sim_block_t *block);
enum sim_status sim_block_charge(sim_block_t block, size_t charge); /* the new total */
enum sim_status sim_block_hold(sim_block_t block);
void sim_block_release(sim_block_t block);
bool sim_block_info(sim_block_t block, struct sim_block_info *info); /* false if it is gone */
void sim_block_annotate(sim_block_t block, const uint64_t note[2]);
/* A bare mmap, which pins nothing: over `at`, or anywhere if that is NULL. NULL on failure. */
void *sim_block_view(sim_block_t block, size_t offset, size_t size, void *at);
/* The lowest free descriptor, close-on-exec; it pins the block until every copy is closed, in any
 * process or socket. Its inode is the block's own. -1 on failure. */
int sim_block_export(sim_block_t block);
sim_block_t sim_block_of_fd(int fd); /* 0 for any other descriptor */

/* Each process has a table of names for blocks, which others can read while it lives. A name pins
 * nothing. sim_alloc() enters a block under its address; keys below SIM_KEYS are the vendor's. */
bool sim_publish(uint64_t key, sim_block_t block);           /* block 0 withdraws it */
sim_block_t sim_lookup(sim_process_t process, uint64_t key); /* 0 if there is none */

/* ---- Regions: blocks at addresses, which the CPU can use too (memory.c) ---- */

struct sim_region {
    char *base;
    size_t size; /* as asked for */
    sim_block_t block;
    size_t offset; /* of base in the block */
    uint64_t id;   /* counts this process's regions from 1 */
    int device;    /* that it was allocated on or mapped for */
    bool imported;
    bool slice; /* shares a mapping of one granule with its neighbours */
    /* The vendor may change the rest. */
    unsigned access;    /* bit d: device d can touch it; at first only `device` */
    bool follows_peers; /* so can peers enabled by sim_peer_set(); false at first */
    bool unlisted;      /* the vendor's upper layer has forgotten it, though it is mapped */
    int kind;
    long count;
    void *domain; /* its context, say */
    void *data;
};

enum sim_flags {
    SIM_PACK = 1,     /* sim_alloc: up to SIM_SMALL, share a block with others of this domain */
    SIM_IMPORTED = 2, /* sim_map: counts in DOUBLE_MAPPINGS and against the limit on them */
};

/* All take the lowest address that fits, so addresses repeat after a free. */
enum sim_status sim_alloc(int device, void *domain, size_t size, unsigned flags,
                          struct sim_region **region);
/* Part of a block, which it holds, at a new address or `at` one in a reservation. */
enum sim_status sim_map(int device, sim_block_t block, size_t offset, size_t size, void *at,
                        unsigned flags, struct sim_region **region);
/* Imports a small allocation into this device's one mapping of its block. SIM_OVERLAP if any of it
 * is imported already; *region is then the first such. */
enum sim_status sim_map_slice(int device, sim_block_t block, size_t offset, size_t size,
                              struct sim_region **region);
/* Undoes any of the three. Queued work that touches it is a violation, and is cancelled. */
void sim_free(struct sim_region *region);
/* Puts no further allocation into the region's block. */
void sim_seal(struct sim_region *region);
struct sim_region *sim_find(const void *ptr); /* NULL if nothing is there */
/* In address order, from NULL: the first region that starts above `after`. */
struct sim_region *sim_next(const void *after);

enum sim_status sim_reserve(size_t size, size_t alignment, char **base);
enum sim_status sim_unreserve(const char *base, size_t size); /* exact, and with nothing mapped */
bool sim_find_reservation(const void *ptr, char **base, size_t *size);

/* Whether the address is among those that regions take. Needs no lock. */
bool sim_is_device_address(const void *ptr);
bool sim_is_mapped(const void *ptr, size_t size);
bool sim_can_access(int device, const void *ptr, size_t size);
/* Lets `device` touch the follows_peers regions of `peer`. Gives the earlier state. */
bool sim_peer_set(int device, int peer, bool enable);

/* ---- Streams (stream.c) ---- */

struct sim_stream;

enum sim_stream_kind {
    SIM_STREAM_INDEPENDENT,
    SIM_STREAM_BLOCKING, /* ordered against its domain's default stream */
    SIM_STREAM_DEFAULT,
};

/* A point in a stream: an event. A plain value, valid for ever; all zero is one that is reached. */
struct sim_mark {
    struct sim_stream *stream;
    uint64_t ticket;
};

enum sim_work_kind {
    SIM_WORK_COPY,  /* size bytes from src to dst */
    SIM_WORK_FILL,  /* size bytes at dst with the low `width` bytes of value */
    SIM_WORK_SLEEP, /* for `value` microseconds */
    SIM_WORK_AWAIT, /* until the word at src is at least `value`; size is 4 or 8 */
    SIM_WORK_STORE, /* value into the word at dst, atomically; size is 4 or 8 */
    SIM_WORK_MARK,  /* until `mark` is reached */
    SIM_WORK_CALL,  /* call(work), without the lock; it may touch size bytes at dst and src */
};

struct sim_work {
    enum sim_work_kind kind;
    void *dst;
    const void *src;
    size_t size;
    uint64_t value;
    unsigned width;
    bool kernel; /* the stream's device needs access to dst and src; else they need only exist */
    struct sim_mark mark;
    void (*call)(const struct sim_work *work);
    void (*function)(void *); /* for `call`, like the next */
    void *argument;
};

/* A domain is whatever the vendor waits for as a whole: a context, or a device. */
struct sim_stream *sim_stream_create(int device, void *domain, enum sim_stream_kind kind);
void sim_stream_destroy(struct sim_stream *stream); /* its queued work still runs */
bool sim_stream_valid(const void *stream);
uint64_t sim_stream_id(const struct sim_stream *stream); /* never reused */
int sim_stream_device(const struct sim_stream *stream);
void *sim_stream_domain(const struct sim_stream *stream);
/* Queues a copy of *work, or adds it to the capture. Waits while a drain stalls the domain.
 * SIM_INVALID if a device address in it is not mapped. A kernel without access is a violation, and
 * faults instead of running. */
enum sim_status sim_submit(struct sim_stream *stream, const struct sim_work *work);
/* The same, and waits for it; starts no thread if the stream is idle. Not on a capturing stream. */
enum sim_status sim_run(struct sim_stream *stream, const struct sim_work *work);
struct sim_mark sim_stream_mark(struct sim_stream *stream); /* after its work so far */
bool sim_mark_reached(struct sim_mark mark);
void sim_mark_wait(struct sim_mark mark); /* waits */
/* Whether work of this domain has faulted or been cancelled since the last call. */
bool sim_take_fault(void *domain);

enum sim_drain {
    SIM_DRAIN_QUIETLY,
    SIM_DRAIN_STALLING,       /* sim_submit() in the domain waits meanwhile, as during a free */
    SIM_DRAIN_STALLING_CLOSE, /* the same, and counted */
};
/* Waits for the work queued so far in every stream of the domain. */
void sim_drain(void *domain, enum sim_drain how);
void sim_destroy_streams(void *domain);

/* ---- Registered host memory (registered.c) ---- */

enum sim_status sim_register(void *domain, const void *base, size_t size);
bool sim_is_registered(const void *ptr);
/* Waits for the work of the domain that registered it. False if it is not registered. */
bool sim_unregister(const void *base, enum sim_drain how);
void sim_unregister_all(void *domain);
/* Queues an AWAIT or a STORE of 64 bits. SIM_INVALID for host memory that is not registered. */
enum sim_status sim_submit_counter(struct sim_stream *stream, enum sim_work_kind kind, void *ptr,
                                   uint64_t value);

/* ---- Graph capture (capture.c); both enums have the vendors' values ---- */

enum sim_capture_mode {
    SIM_CAPTURE_GLOBAL,
    SIM_CAPTURE_THREAD_LOCAL,
    SIM_CAPTURE_RELAXED,
};
enum sim_capture_state {
    SIM_CAPTURE_NONE,
    SIM_CAPTURE_ACTIVE,
    SIM_CAPTURE_BROKEN,
};
struct sim_graph;

bool sim_capture_begin(struct sim_stream *stream, enum sim_capture_mode mode);
struct sim_graph *sim_capture_end(struct sim_stream *stream); /* NULL if it was broken */
enum sim_capture_state sim_capture_state(const struct sim_stream *stream);
bool sim_capture_in_blocking(void *domain); /* whether one of its blocking streams captures */
/* Sets this thread's mode, and gives the earlier one. */
enum sim_capture_mode sim_capture_exchange_mode(enum sim_capture_mode mode);
/* Each breaks captures, and gives true if there was one, whereupon the call should fail: that of a
 * stream; all in a domain; those of a domain's blocking streams, for a use of its default stream;
 * those that, given this thread's mode, forbid it an unsafe call such as an event query. */
bool sim_capture_break(struct sim_stream *stream);
bool sim_capture_break_domain(void *domain);
bool sim_capture_break_blocking(void *domain);
bool sim_capture_unsafe_call(void);
struct sim_graph *sim_graph_clone(const struct sim_graph *graph);
enum sim_status sim_graph_launch(const struct sim_graph *graph, struct sim_stream *stream);
void sim_graph_destroy(struct sim_graph *graph);

#endif
