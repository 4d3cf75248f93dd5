/* The simulated machine in DOUBLE_DIR: its devices, and the processes that use them.
 *
 * A process proves that it lives by POSIX locks on bytes of the state file. The kernel drops them
 * at any kind of death, a forked child does not inherit them, and they need no pid. */
#include "internal.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Which byte's lock means what. A slot is claimed, cleared of its last user, and only then alive.
 */
enum {
    LOCK_CLAIMED = 0,
    LOCK_ALIVE = MAX_PROCESSES,
    LOCK_PIDS = 2 * MAX_PROCESSES,
};

/* The state file holds struct shared, then a sparse table of these for each slot. */
struct name {
    uint64_t key;
    sim_block_t block;
};
static const off_t NAMES_START = 16 << 20;
static const off_t NAMES_SIZE = (SIM_KEYS + MAX_GRANULES) * (off_t)sizeof(struct name);
_Static_assert(sizeof(struct shared) <= 16 << 20, "the names follow struct shared");

struct shared *machine_shared;
static int state_fd = -1;
static unsigned own_slot;
static sim_process_t own_process;
static int visible[SIM_MAX_DEVICES];
static int visible_count;
static size_t device_bytes;

int machine_open(const char *what)
{
    /* Remembered, since the program may change its environment or directory later. */
    static char directory[PATH_MAX];
    if (!directory[0]) {
        const char *given = getenv("DOUBLE_DIR");
        if (!given || (mkdir(given, 0700) != 0 && errno != EEXIST) || !realpath(given, directory)) {
            directory[0] = '\0';
            return -1;
        }
    }
    char path[PATH_MAX + 64];
    snprintf(path, sizeof(path), "%s/%s.%s", directory, sim_vendor.name, what);
    /* The directory decides who may join. */
    int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0)
        return open(path, O_RDWR | O_CLOEXEC);
    (void)fchmod(fd, 0666);
    return fd;
}

static bool try_lock(off_t byte)
{
    struct flock range = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    return fcntl(state_fd, F_SETLK, &range) == 0;
}

/* The first of MAX_PROCESSES bytes that nobody has; MAX_PROCESSES if all are taken. */
static unsigned lock_first_free(off_t first_byte)
{
    unsigned index = 0;
    while (index < MAX_PROCESSES && !try_lock(first_byte + index))
        index++;
    return index;
}

bool machine_slot_alive(unsigned slot)
{
    struct flock range = {
        .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = LOCK_ALIVE + slot, .l_len = 1};
    return slot == own_slot || fcntl(state_fd, F_GETLK, &range) != 0 || range.l_type != F_UNLCK;
}

unsigned machine_slot(void)
{
    return own_slot;
}

static bool take_slot(void)
{
    own_slot = lock_first_free(LOCK_CLAIMED);
    unsigned seat = lock_first_free(LOCK_PIDS + (off_t)sim_pid() * MAX_PROCESSES);
    if (own_slot == MAX_PROCESSES || seat == MAX_PROCESSES)
        return false;
    for (unsigned i = 0; i < machine_shared->blocks_used; i++)
        machine_shared->blocks[i].holders[own_slot / 64] &= ~(UINT64_C(1) << own_slot % 64);
    own_process = (uint64_t)seat << 32 | (uint32_t)sim_pid();
    machine_shared->processes[own_slot] = own_process;
    return fallocate(state_fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                     NAMES_START + own_slot * NAMES_SIZE, NAMES_SIZE) == 0 &&
           try_lock(LOCK_ALIVE + own_slot);
}

/* Like the vendors' lists, this one ends at its first bad entry. */
static void list_devices(void)
{
    long count = sim_setting("DOUBLE_DEVICES", 3);
    if (count > SIM_MAX_DEVICES)
        count = SIM_MAX_DEVICES;
    const char *list = getenv(sim_vendor.visible_devices);
    while (visible_count < count) {
        long physical = visible_count;
        if (list) {
            char *end = NULL;
            physical = strtol(list, &end, 10);
            if (end == list || physical < 0 || physical >= count ||
                sim_device_ordinal((int)physical) != SIM_HIDDEN)
                break;
            list = *end == ',' ? end + 1 : end;
        }
        visible[visible_count++] = (int)physical;
    }
}

bool machine_join(void)
{
    list_devices();
    if (visible_count == 0)
        return false;
    device_bytes = (size_t)sim_setting("DOUBLE_DEVICE_MIB", 4096) << 20;
    state_fd = machine_open("state");
    void *shared = MAP_FAILED;
    if (state_fd >= 0 && ftruncate(state_fd, NAMES_START + MAX_PROCESSES * NAMES_SIZE) == 0)
        shared = mmap(NULL, sizeof(struct shared), PROT_READ | PROT_WRITE, MAP_SHARED, state_fd, 0);
    if (shared != MAP_FAILED) {
        machine_shared = shared;
        if (take_slot())
            return true;
    }
    fprintf(stderr, "%s double: cannot use DOUBLE_DIR: %s\n", sim_vendor.name,
            getenv("DOUBLE_DIR") ? strerror(errno) : "it is not set");
    visible_count = 0;
    return false;
}

int sim_device_count(void)
{
    return visible_count;
}

int sim_device_physical(int device)
{
    return device == SIM_HOST ? SIM_HOST : visible[device];
}

int sim_device_ordinal(int physical)
{
    for (int device = 0; device < visible_count; device++)
        if (visible[device] == physical)
            return device;
    return physical == SIM_HOST ? SIM_HOST : SIM_HIDDEN;
}

void sim_device_uuid(int device, unsigned char uuid[16])
{
    for (int i = 0; i < 16; i++)
        uuid[i] = (unsigned char)(0xd0 + 17 * i + visible[device]);
}

size_t sim_device_total(void)
{
    return device_bytes;
}

bool sim_has_path(int physical, int other_physical)
{
    long peers = sim_setting("DOUBLE_PEERS", 2);
    return physical == other_physical || physical == SIM_HOST || other_physical == SIM_HOST ||
           (physical < peers && other_physical < peers);
}

int sim_pid(void)
{
    return own_process ? (int)(uint32_t)own_process : (int)sim_setting("DOUBLE_PID", getpid());
}

sim_process_t sim_process(void)
{
    return own_process;
}

static unsigned slot_of(sim_process_t process)
{
    unsigned slot = 0;
    while (slot < MAX_PROCESSES &&
           (machine_shared->processes[slot] != process || !machine_slot_alive(slot)))
        slot++;
    return slot;
}

bool sim_process_alive(sim_process_t process)
{
    return slot_of(process) < MAX_PROCESSES;
}

static off_t name_position(unsigned slot, uint64_t key)
{
    uint64_t index = key < SIM_KEYS ? key : SIM_KEYS + key / SIM_GRANULE % MAX_GRANULES;
    return NAMES_START + slot * NAMES_SIZE + (off_t)(index * sizeof(struct name));
}

bool sim_publish(uint64_t key, sim_block_t block)
{
    struct name name = {key, block};
    return pwrite(state_fd, &name, sizeof(name), name_position(own_slot, key)) == sizeof(name);
}

sim_block_t sim_lookup(sim_process_t process, uint64_t key)
{
    unsigned slot = slot_of(process);
    struct name name;
    if (slot == MAX_PROCESSES ||
        pread(state_fd, &name, sizeof(name), name_position(slot, key)) != sizeof(name))
        return 0;
    return name.key == key ? name.block : 0;
}
