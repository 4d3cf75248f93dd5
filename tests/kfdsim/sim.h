/* The amdgpu and KFD kernel drivers, simulated inside the calling process. See README.md.
 *
 * As in the kernel, a function that returns int fails with -errno. Each *_forget function runs in
 * a forked child, which starts with no driver state. */
#ifndef KFDSIM_SIM_H
#define KFDSIM_SIM_H

#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))

enum {
    MAX_GPUS = 8,
    FIRST_GPU_ID = 41000, /* these two as run.sh writes them in the topology */
    FIRST_MINOR = 128,
    PAGE = 4096,
    NS_PER_GPU_TICK = 10
};

struct sim {
    /* Fixed before main. */
    const char *dir; /* what all processes of one simulated machine share */
    int gpus;
    int hip_release; /* 100 * major + minor: the arguments of HIP's own kernels depend on it */
    uint64_t vram_bytes;
    bool trace, legacy_ipc, peers;

    /* Guards buffers, handles, page tables and queues. Taken before the lock in events.c. */
    pthread_mutex_t lock;
};
extern struct sim sim;

/* ---- shim.c ---- */

#define sim_trace(...) (sim.trace ? sim_log(__VA_ARGS__) : (void)0)
__attribute__((format(printf, 1, 2))) void sim_log(const char *format, ...);
/* For state that the simulator cannot do without: zeroed memory, or an abort. */
void *sim_alloc(size_t size);
uint64_t sim_now_ns(void);
struct timespec sim_deadline(uint64_t from_now_ns);
/* Our own calls must not come back through the shim. */
int raw_open(const char *path, int flags);
void *raw_mmap(void *address, size_t size, int prot, int flags, int fd, off_t offset);

/* ---- bo.c: buffer objects. The caller holds sim.lock, except for bo_vram_used. ---- */

enum {
    BO_NAME_WORDS = 4
};

struct bo {
    char *bytes; /* the driver's own view, which is also this process's reference to the file */
    uint64_t size;
    uint64_t mmap_offset; /* in a render node */
    uint32_t flags;       /* KFD_IOC_ALLOC_MEM_FLAGS_* */
    uint32_t name[BO_NAME_WORDS];
    int gpu;
    int references; /* KFD and GEM handles of this process */
    bool has_file;  /* VRAM and GTT have, and only they can be shared */
    bool foreign;   /* it came by an import */
    struct bo *prev, *next;
};

int bo_create(struct bo **out, int gpu, uint64_t size, uint32_t flags, uint64_t user_address);
void bo_put(struct bo *bo);
/* Returns a dma-buf. */
int bo_export_fd(const struct bo *bo);
int bo_import_fd(struct bo **out, int fd);
/* Legacy IPC. The name is good while the exporter or any importer has the buffer. */
int bo_export_name(const struct bo *bo, uint32_t flags);
int bo_import_name(struct bo **out, const uint32_t name[BO_NAME_WORDS], uint32_t *flags);
/* Metadata belongs to the buffer, so every process sees the same. */
int bo_metadata(const struct bo *bo, void *data, size_t size, bool set);
void *bo_mmap(void *address, size_t size, int prot, int flags, uint64_t offset);
/* Of all processes. Also removes what dead processes have left. */
uint64_t bo_vram_used(int gpu);
size_t bo_count_foreign(void);
void bo_forget(void);

/* ---- vm.c: this process's page table on each GPU. The caller holds sim.lock. ---- */

struct vm_range;

/* The ranges that one handle has mapped on one GPU. */
struct vm_ranges {
    struct vm_range *head;
};

int vm_map(int gpu, struct vm_ranges *owner, uint64_t va, uint64_t size, const struct bo *bo,
           uint64_t offset, bool writable);
int vm_unmap(int gpu, struct vm_ranges *owner, uint64_t va);
void vm_unmap_all(int gpu, struct vm_ranges *owner);
/* NULL if the access would fault. Cuts *size down to what is contiguous. */
char *vm_translate(int gpu, uint64_t va, uint64_t *size, bool write);
bool vm_is_vram(uint64_t va);
void vm_forget(void);

/* ---- kfd.c, drm.c and events.c: the ioctls, by number. They take their own locks. ---- */

void kfd_open(void);
int kfd_ioctl(unsigned number, void *args);
size_t kfd_count_imports(void);
void kfd_forget(void);

int drm_ioctl(int gpu, unsigned number, void *args);
void drm_forget(void);

int events_ioctl(unsigned number, void *args);
void events_signal(uint32_t id);
void events_report_fault(int gpu, uint64_t va);
void events_forget(void);

/* ---- engine.c: the thread that works off the queues. The caller holds sim.lock. ---- */

struct queue {
    bool used, active;
    bool aql; /* or SDMA */
    int gpu;
    uint64_t ring, ring_bytes, read_pointer, write_pointer;
};

/* Returns the queue's id. */
int queue_create(const struct queue *wanted);
int queue_update(uint32_t id, bool active);
int queue_destroy(uint32_t id);
/* Says that there may be new work. Needs no lock. */
void engine_wake(void);
void engine_forget(void);

/* Memory as the GPU of the running queue sees it. These do not return from a fault. */
void *gpu_at(uint64_t va, uint64_t size, bool write);
void gpu_copy(uint64_t to, uint64_t from, uint64_t size);
void gpu_fill(uint64_t to, uint64_t size, const void *pattern, size_t pattern_size);

/* ---- packets.c and kernels.c, on the engine's thread. False: nothing can be done yet. ---- */

bool aql_step(const struct queue *queue);
bool sdma_step(const struct queue *queue);
bool kernel_run(int gpu, uint64_t object, uint64_t arguments);

#endif
