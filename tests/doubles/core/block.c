/* Physical memory: ranges of one sparse file, and who pins them.
 *
 * A holder sets its bit in the block's record; an exported descriptor is of the block's own pin
 * file, carries a lock on it, and has the block as its file position. Anyone may collect a block
 * that neither pins. A new pin changes the record's state word, so a collector that judged earlier
 * loses its compare-and-swap. */
#include "internal.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* The state word: a generation in the high half, then a count of pins, then the phase. */
enum {
    FREE = 0,
    MAKING = 1,
    LIVE = 2,
    PHASE = 3,
    ONE_PIN = 4,
};

static const uint64_t FILE_SIZE = UINT64_C(4) << 40; /* within ext4's limit */

static int memory_fd = -1;
static uint64_t last_serial;
static struct {
    sim_block_t block;
    long count;
} * holds; /* by block */

unsigned block_index(sim_block_t block)
{
    return (unsigned)(block % MAX_BLOCKS);
}

static struct shared_block *record_of(sim_block_t block)
{
    return &machine_shared->blocks[block_index(block)];
}

static bool is_live(uint64_t state, sim_block_t block)
{
    return (state & PHASE) == LIVE && state >> 32 == block / MAX_BLOCKS;
}

static void set_own_bit(struct shared_block *record, bool held)
{
    uint64_t bit = UINT64_C(1) << machine_slot() % 64;
    if (held)
        record->holders[machine_slot() / 64] |= bit;
    else
        record->holders[machine_slot() / 64] &= ~bit;
}

/* `alive` saves asking again about a process; only "dead" has to be fresh. */
static bool has_holder(const struct shared_block *record, bool alive[MAX_PROCESSES])
{
    for (unsigned word = 0; word < MAX_PROCESSES / 64; word++) {
        for (uint64_t bits = record->holders[word]; bits; bits &= bits - 1) {
            unsigned slot = word * 64 + (unsigned)__builtin_ctzll(bits);
            alive[slot] = alive[slot] || machine_slot_alive(slot);
            if (alive[slot])
                return true;
        }
    }
    return false;
}

/* Like a dma-buf, each block has an inode of its own. File systems reuse a removed file's at once,
 * so the files stay, and one serves again only after many generations. */
static const char *pin_file(sim_block_t block)
{
    static char name[32];
    snprintf(name, sizeof(name), "pin%u", (unsigned)(block % (MAX_BLOCKS * 1024)));
    return name;
}

static bool has_open_fd(sim_block_t block)
{
    int fd = machine_open(pin_file(block));
    if (fd < 0)
        return true;
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    bool locked = fcntl(fd, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
    close(fd);
    return locked;
}

static void collect(unsigned index, bool alive[MAX_PROCESSES])
{
    struct shared_block *record = &machine_shared->blocks[index];
    uint64_t state = record->state;
    if ((state & PHASE) == FREE || has_holder(record, alive))
        return;
    if (record->exported && has_open_fd((state >> 32) * MAX_BLOCKS + index))
        return;
    off_t start = (off_t)record->start;
    off_t size = (off_t)record->size;
    bool has_contents = (state & PHASE) == LIVE;
    if (atomic_compare_exchange_strong(&record->state, &state, state & ~(uint64_t)PHASE) &&
        has_contents)
        (void)fallocate(memory_fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start, size);
}

static void collect_one(sim_block_t block)
{
    bool alive[MAX_PROCESSES] = {false};
    collect(block_index(block), alive);
}

static void collect_all(void)
{
    bool alive[MAX_PROCESSES] = {false};
    for (unsigned i = 0; i < machine_shared->blocks_used; i++)
        collect(i, alive);
}

bool block_start(void)
{
    holds = runtime_table(MAX_BLOCKS * sizeof(*holds));
    memory_fd = machine_open("memory");
    if (!holds || memory_fd < 0 || ftruncate(memory_fd, (off_t)FILE_SIZE) != 0)
        return false;
    collect_all();
    return true;
}

/* Collecting in the same pass leaves no time for others to drop more that would still count. */
static size_t bytes_left(int physical, bool collecting)
{
    bool alive[MAX_PROCESSES] = {false};
    size_t used = 0;
    for (unsigned i = 0, count = machine_shared->blocks_used; i < count; i++) {
        const struct shared_block *record = &machine_shared->blocks[i];
        if (collecting)
            collect(i, alive);
        if ((record->state & PHASE) == LIVE && record->physical == physical)
            used += record->charge;
    }
    return used < sim_device_total() ? sim_device_total() - used : 0;
}

size_t sim_device_free(int device)
{
    return bytes_left(sim_device_physical(device), true);
}

/* Processes that ask at the same moment can overdraw a device together. */
static bool has_room(int physical, size_t bytes)
{
    return physical == SIM_HOST || bytes <= bytes_left(physical, false) ||
           bytes <= bytes_left(physical, true);
}

static bool range_in_use(uint64_t start, uint64_t size)
{
    for (unsigned i = 0; i < machine_shared->blocks_used; i++) {
        const struct shared_block *record = &machine_shared->blocks[i];
        if ((record->state & PHASE) != FREE && start < record->start + record->size &&
            record->start < start + size)
            return true;
    }
    return false;
}

/* Ranges go round the file, so a hole is punched long before its range is used again. */
static uint64_t take_range(uint64_t size)
{
    for (;;) {
        uint64_t position = atomic_fetch_add(&machine_shared->next_start, size);
        uint64_t start = position % FILE_SIZE;
        if (start + size <= FILE_SIZE && (position < FILE_SIZE || !range_in_use(start, size)))
            return start;
    }
}

/* The lowest free record, now in the making and held; 0 if there is none. */
static sim_block_t take_record(void)
{
    for (unsigned i = 0; i < MAX_BLOCKS; i++) {
        struct shared_block *record = &machine_shared->blocks[i];
        uint64_t state = record->state;
        if ((state & PHASE) != FREE)
            continue;
        unsigned used = machine_shared->blocks_used;
        while (used <= i &&
               !atomic_compare_exchange_weak(&machine_shared->blocks_used, &used, i + 1))
            continue;
        uint64_t generation = (state >> 32) + 1;
        set_own_bit(record, true);
        if (atomic_compare_exchange_strong(&record->state, &state, generation << 32 | MAKING))
            return generation * MAX_BLOCKS + i;
        set_own_bit(record, false);
    }
    return 0;
}

enum sim_status sim_block_create(int device, size_t size, size_t charge, sim_block_t *block)
{
    int physical = sim_device_physical(device);
    if (size == 0 || size % SIM_GRANULE != 0)
        return SIM_INVALID;
    if (size / SIM_GRANULE > MAX_GRANULES || !has_room(physical, charge))
        return SIM_NO_MEMORY;
    uint64_t start = take_range(size);
    sim_block_t made = take_record();
    if (!made) {
        collect_all();
        made = take_record();
    }
    if (!made)
        return SIM_NO_MEMORY;
    struct shared_block *record = record_of(made);
    record->start = start;
    record->size = size;
    record->charge = charge;
    record->physical = physical;
    record->creator = sim_process();
    record->serial = ++last_serial;
    record->note[0] = record->note[1] = 0;
    record->exported = false;
    record->state += LIVE - MAKING;
    holds[block_index(made)].block = made;
    holds[block_index(made)].count = 1;
    *block = made;
    return SIM_OK;
}

enum sim_status sim_block_charge(sim_block_t block, size_t charge)
{
    struct shared_block *record = record_of(block);
    if (charge > record->charge && !has_room(record->physical, charge - record->charge))
        return SIM_NO_MEMORY;
    record->charge = charge;
    return SIM_OK;
}

enum sim_status sim_block_hold(sim_block_t block)
{
    unsigned index = block_index(block);
    if (holds[index].count > 0) {
        if (holds[index].block != block)
            return SIM_GONE;
        holds[index].count++;
        return SIM_OK;
    }
    collect_one(block); /* what only the dead hold must not come back */
    struct shared_block *record = record_of(block);
    set_own_bit(record, true);
    uint64_t state = record->state;
    while (is_live(state, block)) {
        uint64_t pinned = state >> 32 << 32 | (uint32_t)(state + ONE_PIN);
        if (atomic_compare_exchange_weak(&record->state, &state, pinned)) {
            holds[index].block = block;
            holds[index].count = 1;
            return SIM_OK;
        }
    }
    set_own_bit(record, false);
    return SIM_GONE;
}

void sim_block_release(sim_block_t block)
{
    if (--holds[block_index(block)].count > 0)
        return;
    set_own_bit(record_of(block), false);
    collect_one(block);
}

bool sim_block_info(sim_block_t block, struct sim_block_info *info)
{
    collect_one(block);
    const struct shared_block *record = record_of(block);
    if (!is_live(record->state, block))
        return false;
    *info = (struct sim_block_info){.size = record->size,
                                    .physical = record->physical,
                                    .creator = record->creator,
                                    .serial = record->serial,
                                    .note = {record->note[0], record->note[1]}};
    return is_live(record->state, block);
}

void sim_block_annotate(sim_block_t block, const uint64_t note[2])
{
    record_of(block)->note[0] = note[0];
    record_of(block)->note[1] = note[1];
}

int sim_block_export(sim_block_t block)
{
    if (sim_block_hold(block) != SIM_OK)
        return -1;
    struct shared_block *record = record_of(block);
    record->exported = true;
    struct flock lock = {.l_type = F_RDLCK, .l_whence = SEEK_SET};
    struct stat file;
    int fd = machine_open(pin_file(block));
    if (fd >= 0 && fstat(fd, &file) == 0 && fcntl(fd, F_OFD_SETLK, &lock) == 0 &&
        lseek(fd, (off_t)block, SEEK_SET) >= 0) {
        record->inode = file.st_ino;
    } else if (fd >= 0) {
        close(fd);
        fd = -1;
    }
    sim_block_release(block);
    return fd;
}

sim_block_t sim_block_of_fd(int fd)
{
    struct stat file;
    off_t position = lseek(fd, 0, SEEK_CUR);
    if (position <= 0 || fstat(fd, &file) != 0)
        return 0;
    const struct shared_block *record = record_of((sim_block_t)position);
    return record->exported && record->inode == file.st_ino ? (sim_block_t)position : 0;
}

void *sim_block_view(sim_block_t block, size_t offset, size_t size, void *at)
{
    void *view = mmap(at, size, PROT_READ | PROT_WRITE, MAP_SHARED | (at ? MAP_FIXED : 0),
                      memory_fd, (off_t)(record_of(block)->start + offset));
    if (view == MAP_FAILED)
        return NULL;
    (void)madvise(view, size, MADV_RANDOM); /* else reading one byte makes megabytes of zeros */
    return view;
}
