/* kfdsim: the amdgpu and KFD kernel drivers, simulated inside the calling process. See README.md.
 */
#pragma once
#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    MAX_GPUS = 8,
    FIRST_GPU_ID = 41000,
    FIRST_MINOR = 128,
    PAGE = 4096
};

extern struct sim {
    const char *dir; /* what all processes of one simulated machine share */
    int gpus;
    int hip; /* 100 * major + minor: the arguments of HIP's own kernels depend on it */
    uint64_t vram;
    bool trace, no_legacy_ipc, no_peers;
    pthread_mutex_t lock; /* buffers, page tables and queues */
} sim;

#define EXPORT __attribute__((visibility("default")))
#define say(format, ...) dprintf(2, "kfdsim[%d]: " format "\n", getpid(), ##__VA_ARGS__)
#define trace(...) (void)(sim.trace && say(__VA_ARGS__))

/* Our own calls must not come back through the shim. */
#define raw_open(path, flags) (int)syscall(SYS_openat, AT_FDCWD, path, flags, 0666)
#define raw_mmap(...) (void *)syscall(SYS_mmap, __VA_ARGS__)

/* memory.c. Functions that return int give 0 or -errno. */
struct bo {
    char *bytes; /* the driver's own view, which is also its reference */
    uint64_t size, offset;
    uint32_t flags, name[4];
    int gpu, references;
    bool file, foreign;
    struct bo *next;
};
int bo_create(struct bo **bo, int gpu, uint64_t size, uint32_t flags, uint64_t user_address);
void bo_put(struct bo *bo);
int bo_metadata(struct bo *bo, void *data, size_t size, bool set);
int bo_export_fd(struct bo *bo);
int bo_import_fd(struct bo **bo, int fd);
int bo_export_name(struct bo *bo, uint32_t flags);
int bo_import_name(struct bo **bo, const uint32_t name[4], uint32_t *flags);
void *bo_mmap(void *address, size_t size, int prot, int flags, uint64_t offset);
uint64_t vram_used(int gpu, bool reap);
int vm_map(int gpu, uint64_t va, uint64_t size, struct bo *bo, uint64_t offset, const void *by,
           bool writable);
int vm_unmap(int gpu, uint64_t va, const void *by);
void vm_unmap_all(int gpu, const void *by);
char *vm_translate(int gpu, uint64_t va, uint64_t *size, bool write);
bool is_vram(uint64_t va);
size_t bo_count_foreign(void), kfd_count_imports(void);
void memory_forget(void);

/* kfd.c, drm.c */
void kfd_open(void);
int kfd_ioctl(unsigned number, void *args);
int drm_ioctl(int gpu, unsigned number, void *args);
void kfd_forget(void), drm_forget(void);

/* events.c */
int event_ioctl(unsigned number, void *args);
void event_signal(uint32_t id);
void event_fault(int gpu, uint64_t va);
void events_forget(void);

/* engine.c */
int queue_create(int gpu, bool aql, uint64_t ring, uint32_t size, uint64_t read, uint64_t write);
int queue_update(uint32_t id, bool active);
int queue_destroy(uint32_t id);
void engine_kick(void), engine_forget(void);
uint64_t now_ns(void);
void *gpu_at(uint64_t va, uint64_t size, bool write); /* these three do not return from a fault */
void gpu_copy(uint64_t to, uint64_t from, uint64_t size);
void gpu_fill(uint64_t to, uint64_t size, const void *pattern, size_t pattern_size);

/* kernels.c. False: not finished, call again. */
bool kernel_run(int gpu, uint64_t object, uint64_t arguments);
