/* What the plain scenarios are made of. They know HIP and the simulator, and nothing of
 * libipccache. Each runs in a process of its own, the holder, whose child is the owner. */
#ifndef ROCM_PLAIN_H
#define ROCM_PLAIN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* ---- HIP, as every release from 5.2 has it. The build defines HIP_MAJOR ---- */

/* Opaque in HIP's header. facts.c checks the fields. */
struct hip_handle {
    uint32_t rocr[8];
    uint64_t size, offset;
    int32_t pid, device;
    unsigned char unwritten[8];
};

struct hip_pointer_info {
    int type, device;
    void *device_pointer, *host_pointer;
    int managed;
    unsigned flags;
};

struct hip_location {
    int type, device;
};

struct hip_chunk_properties {
    int type, handle_type;
    struct hip_location location;
    uint64_t unused[2];
};

struct hip_access {
    struct hip_location location;
    int flags;
};

enum {
    HIP_ACCESS_READ_WRITE = 3,
    HIP_ALLOCATION_PINNED = 1,
    HIP_COPY_DEFAULT = 4,
    HIP_HANDLE_TYPE_FD = 1,
    HIP_LOCATION_DEVICE = 1,
    HIP_MEMORY_TYPE_DEVICE = HIP_MAJOR >= 6 ? 2 : 1,
    HIP_STREAM_NON_BLOCKING = 1
};

int hipRuntimeGetVersion(int *version);
int hipSetDevice(int device);
int hipDeviceSynchronize(void);
int hipDeviceReset(void);
int hipMalloc(void **ptr, size_t size);
int hipFree(void *ptr);
int hipMemset(void *ptr, int byte, size_t size);
int hipMemcpy(void *to, const void *from, size_t size, int kind);
int hipMemcpyAsync(void *to, const void *from, size_t size, int kind, void *stream);
int hipStreamCreateWithFlags(void **stream, unsigned flags);
int hipStreamSynchronize(void *stream);
int hipMemGetAddressRange(void **base, size_t *size, void *ptr);
int hipPointerGetAttributes(struct hip_pointer_info *info, const void *ptr);
int hipIpcGetMemHandle(struct hip_handle *handle, void *ptr);
int hipIpcOpenMemHandle(void **ptr, struct hip_handle handle, unsigned flags);
int hipIpcCloseMemHandle(void *ptr);
int hipMemCreate(void **chunk, size_t size, const struct hip_chunk_properties *properties,
                 unsigned long long flags);
int hipMemRelease(void *chunk);
int hipMemAddressReserve(void **ptr, size_t size, size_t alignment, void *hint,
                         unsigned long long flags);
int hipMemAddressFree(void *ptr, size_t size);
int hipMemMap(void *ptr, size_t size, size_t offset, void *chunk, unsigned long long flags);
int hipMemUnmap(void *ptr, size_t size);
int hipMemSetAccess(void *ptr, size_t size, const struct hip_access *access, size_t count);
int hipMemExportToShareableHandle(void *fd, void *chunk, int type, unsigned long long flags);
int hipMemImportFromShareableHandle(void **chunk, void *fd, int type);

/* ---- Scenarios and checks ---- */

enum scenario_kind {
    KIND_ORDINARY,
    KIND_RACE, /* run again with KFDSIM_PREEMPT */
    KIND_FACT  /* about the release itself, so run on bare HIP only */
};

struct scenario {
    const char *name;
    void (*run)(void);
    enum scenario_kind kind;
    bool cold; /* the holder has made no HIP call yet; else it has used device 0 */
    struct scenario *next;
};

#define SCENARIO(...) SCENARIO_WITH(__VA_ARGS__, )
#define SCENARIO_WITH(function, ...)                                                               \
    static void function(void);                                                                    \
    __attribute__((constructor)) static void add_##function(void)                                  \
    {                                                                                              \
        static struct scenario scenario = {.name = #function, .run = function, __VA_ARGS__};       \
        scenario_add(&scenario);                                                                   \
    }                                                                                              \
    static void function(void)

void scenario_add(struct scenario *scenario);

/* A failure ends the process, and so does a check that outlasts the patience. */
#define STRING_OF(text) #text
#define LINE_STRING(line) STRING_OF(line)
#define CHECK_TEXT(text) __FILE__ ":" LINE_STRING(__LINE__) ": " text
#define expect_eq(value, wanted)                                                                   \
    (check_begin(CHECK_TEXT(#value)), check_equal(CHECK_TEXT(#value), (long)(value), wanted))
#define expect_zero(call) expect_eq(call, 0)
#define expect(condition) expect_eq((bool)(condition), true)
#define eventually(condition)                                                                      \
    for (check_begin(CHECK_TEXT(#condition)); !(condition);)                                       \
    check_pause()

void check_begin(const char *text);
void check_equal(const char *text, long value, long wanted);
void check_pause(void);

/* ---- The owner ---- */

/* An allocation on device 0. Its handle is for `offset`, where FILLED_BYTES hold `byte`. */
struct buffer {
    void *ptr; /* in the owner */
    size_t size, offset;
    unsigned char byte;
    struct hip_handle handle;
};

enum {
    MIB = 1 << 20,
    SMALL = 1000, /* a fragment of a block that ROCr keeps */
    MEDIUM = 4 * MIB,
    FILLED_BYTES = 256,
    UNWRITTEN_BYTE = 0xee /* what a handle holds where HIP has not written to it */
};

/* Each buffer has another byte than the one before. */
struct buffer owner_share(size_t size);
/* A handle for `offset` in the same allocation, where other bytes are then written. */
struct buffer owner_share_inside(const struct buffer *buffer, size_t offset);
int owner_read_byte(const struct buffer *buffer, size_t offset);
void owner_free(const struct buffer *buffer);
/* The same in two steps. */
void owner_begin_free(const struct buffer *buffer);
void owner_finish_free(void);
void owner_kill(void);
pid_t owner_pid(void);

/* ---- The holder ---- */

int holder_try_open(void **ptr, const struct buffer *buffer);
/* Each checks the contents. */
void *holder_open(const struct buffer *buffer);
void holder_visit(const struct buffer *buffer); /* opens and closes */
int holder_read_byte(const void *ptr);

uint64_t vram_used(void); /* of device 0, by all processes */

#endif
