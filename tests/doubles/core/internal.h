/* What the core's files share, and a vendor's double has no use for. */
#ifndef DOUBLE_INTERNAL_H
#define DOUBLE_INTERNAL_H

#include "sim.h"

#include <pthread.h>
#include <stdatomic.h>

enum {
    MAX_PROCESSES = 256,
    MAX_BLOCKS = 1 << 17,   /* more than the chunks that one export may have */
    MAX_GRANULES = 1 << 17, /* more than the usual vm.max_map_count, so that it is met first */
};

/* Shared by all processes without a lock, as any of them may be stopped or killed at any point. */
struct shared_block {
    _Atomic uint64_t state; /* see block.c */
    _Atomic uint64_t holders[MAX_PROCESSES / 64];
    _Atomic uint64_t start, size, charge, creator, serial, inode, note[2];
    _Atomic int physical;
    _Atomic bool exported;
};

struct shared {
    _Atomic uint64_t next_start;
    _Atomic long violations;
    _Atomic unsigned blocks_used; /* none at or above this index has ever been live */
    _Atomic sim_process_t processes[MAX_PROCESSES];
    struct shared_block blocks[MAX_BLOCKS];
};

/* runtime.c */
void runtime_wait_for(uint64_t microseconds); /* sim_wait(), with a time limit */
bool runtime_may_import(void);
/* Zeros for life, or NULL. LeakSanitizer would read all of a static table at each exit. */
void *runtime_table(size_t size);

/* machine.c */
extern struct shared *machine_shared; /* NULL until started */
bool machine_join(void);
int machine_open(const char *what);
unsigned machine_slot(void);
bool machine_slot_alive(unsigned slot);

/* block.c */
bool block_start(void);
unsigned block_index(sim_block_t block);

/* memory.c */
bool memory_start(void);

/* stream.c */
struct queued;
struct sim_stream {
    struct sim_stream *next; /* streams are recycled, never freed, so that marks stay valid */
    void *domain;
    uint64_t id;
    int device;
    enum sim_stream_kind kind;
    bool open, served, faulted;
    struct queued *head, *tail;
    pthread_mutex_t touching; /* held, without the big lock, while work touches memory */
    enum sim_capture_state capture;
    enum sim_capture_mode capture_mode;
    pthread_t capturer;
    struct sim_graph *graph;
};
extern struct sim_stream *stream_list;
void stream_cancel_touching(const char *base, size_t size);

/* capture.c */
enum sim_status capture_add(struct sim_stream *stream, const struct sim_work *work);

#endif
