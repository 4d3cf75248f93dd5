/* A stand-in for libxpmem and its kernel module.
 *
 * Each process has a sparse file that starts with its table of segments. Making a segment moves its
 * pages into that file, where holders can map them, and locks a byte for as long as it lasts. */
#include "api.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <utlist.h>

enum {
    SEGMENTS_MAX = 1 << 16
};

struct segment {
    uintptr_t start;
    size_t size;
    off_t offset; /* in the file */
    unsigned mode;
    uid_t user;
    _Atomic bool live, has_hole;
};

#define TABLE_SIZE (SEGMENTS_MAX * sizeof(struct segment))
#define WINDOW (UINT64_C(1) << 40) /* of addresses; ext4 has no file as large as all of them */
#define FILE_SIZE ((off_t)(TABLE_SIZE + WINDOW))

struct process {
    uint32_t id;
    int fd;
    struct segment *table;
    struct process *next;
};

struct permit {
    int64_t id;
    const struct process *owner;
    uint32_t index; /* of its segment */
    char *pages;    /* its one attachment */
    size_t size;
    off_t offset;
    bool shown; /* false while touching it raises SIGBUS */
    struct permit *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    struct process *self, *known;
    struct permit *permits;
    uint32_t segments_made, permits_made;
    bool watching;
} state;

static int64_t unlock_with(int64_t result, int failure)
{
    pthread_mutex_unlock(&lock);
    errno = failure;
    return failure ? -1 : result;
}

static bool is_aligned(uintptr_t number)
{
    return number % (size_t)sysconf(_SC_PAGESIZE) == 0;
}

/* To a sanitizer, the C library's mmap would be a write to the pages. */
static void map_over(uintptr_t start, size_t size, int protection, int fd, off_t offset)
{
    if (syscall(SYS_mmap, start, size, protection, MAP_SHARED | MAP_FIXED, fd, offset) == -1)
        abort();
}

/* ---- Processes ---- */

static __typeof__(state) volatile parents __attribute__((used)); /* for leak checkers */

static void forget_parent(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    parents = state;
    memset(&state, 0, sizeof(state));
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_parent);
}

/* NULL if there is none. Its fd stays open, since any close would drop the process's own locks. */
static struct process *process_open(uint32_t id, int create)
{
    struct process *process;
    LL_SEARCH_SCALAR(state.known, process, id, id);
    const char *machine = getenv("DOUBLE_DIR");
    if (process || !machine)
        return process;
    char path[PATH_MAX];
    mkdir(machine, 0700);
    snprintf(path, sizeof(path), "%s/dev", machine);
    mkdir(path, 0700);
    snprintf(path, sizeof(path), "%s/dev/xpmem.%" PRIu32, machine, id);
    int fd = open(path, O_RDWR | O_CLOEXEC | create, 0600);
    if (fd < 0)
        return NULL;
    void *table = mmap(NULL, TABLE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    process = malloc(sizeof(*process));
    if (!process || table == MAP_FAILED || (create && ftruncate(fd, FILE_SIZE) != 0))
        abort();
    *process = (struct process){id, fd, table, state.known};
    return state.known = process;
}

/* Takes the lock. False if there is no device. The id is random, as pids repeat in containers. */
static bool enter(void)
{
    pthread_mutex_lock(&lock);
    uint32_t id;
    if (!state.self && getrandom(&id, sizeof(id), 0) == sizeof(id))
        state.self = process_open(id, O_CREAT | O_EXCL);
    return state.self != NULL;
}

static int lock_byte(const struct process *process, uint32_t index, int command, short type)
{
    struct flock byte = {.l_type = type, .l_start = index, .l_len = 1};
    if (fcntl(process->fd, command, &byte) != 0)
        abort();
    return byte.l_type;
}

static bool segment_exists(const struct process *owner, uint32_t index)
{
    return index < SEGMENTS_MAX && owner->table[index].live &&
           (owner == state.self || lock_byte(owner, index, F_GETLK, F_WRLCK) != F_UNLCK);
}

/* ---- The owner ---- */

/* Moves the pages that are not yet in the file. A write to them meanwhile would be lost. */
static void segment_adopt(struct segment *segment)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        abort();
    uintptr_t next = segment->start;
    uintptr_t end = next + segment->size;
    bool has_hole = false;
    char own_file[32];
    snprintf(own_file, sizeof(own_file), "/xpmem.%" PRIu32 "\n", state.self->id);
    for (char line[2 * PATH_MAX]; next < end && fgets(line, sizeof(line), maps);) {
        char *rest;
        uintptr_t from = strtoul(line, &rest, 16);
        uintptr_t to = strtoul(rest + 1, &rest, 16);
        if (to <= next || from >= end)
            continue;
        has_hole |= from > next || rest[1] != 'r';
        from = from > next ? from : next;
        next = to < end ? to : end;
        if (rest[1] != 'r' || strstr(rest, own_file))
            continue;
        off_t offset = segment->offset + (off_t)(from - segment->start);
        if (syscall(SYS_pwrite64, state.self->fd, from, next - from, offset) != (long)(next - from))
            abort();
        map_over(from, next - from, PROT_READ | (rest[2] == 'w' ? PROT_WRITE : 0), state.self->fd,
                 offset);
    }
    fclose(maps);
    segment->has_hole = has_hole || next < end;
}

void double_xpmem_notice(void)
{
    pthread_mutex_lock(&lock);
    for (uint32_t index = 1; index <= state.segments_made; index++)
        if (state.self->table[index].live)
            segment_adopt(&state.self->table[index]);
    pthread_mutex_unlock(&lock);
}

int64_t xpmem_make(void *start, size_t size, int permit_type, void *mode)
{
    if (!enter())
        return unlock_with(0, ENOENT);
    if (permit_type != XPMEM_PERMIT_MODE || (uintptr_t)mode > 0777 || size == 0 ||
        !is_aligned((uintptr_t)start | size))
        return unlock_with(0, EINVAL);
    if (state.segments_made == SEGMENTS_MAX - 1)
        return unlock_with(0, EBUSY);
    uint32_t index = ++state.segments_made;
    /* The window is centred on the table, since the kernel puts other mappings near that. */
    uintptr_t in_window = ((uintptr_t)start - (uintptr_t)state.self->table + WINDOW / 2) % WINDOW;
    struct segment *segment = &state.self->table[index];
    *segment = (struct segment){.start = (uintptr_t)start,
                                .size = size,
                                .offset = (off_t)(TABLE_SIZE + in_window),
                                .mode = (unsigned)(uintptr_t)mode,
                                .user = getuid()};
    segment_adopt(segment);
    lock_byte(state.self, index, F_SETLK, F_WRLCK);
    segment->live = true;
    return unlock_with(index * XPMEM_ID_STEP + state.self->id, 0);
}

int xpmem_remove(int64_t segid)
{
    uint32_t index = (uint32_t)(segid / XPMEM_ID_STEP);
    if (!enter() || (uint32_t)segid != state.self->id || !segment_exists(state.self, index))
        return (int)unlock_with(0, ENOENT);
    state.self->table[index].live = false;
    lock_byte(state.self, index, F_SETLK, F_UNLCK);
    return (int)unlock_with(0, 0);
}

/* ---- The holder ---- */

/* Pages past the end of a file raise SIGBUS. */
static void attachment_refresh(struct permit *permit)
{
    const struct process *owner = permit->owner;
    bool shown = segment_exists(owner, permit->index) && !owner->table[permit->index].has_hole;
    if (shown == permit->shown)
        return;
    permit->shown = shown;
    map_over((uintptr_t)permit->pages, permit->size, PROT_READ | PROT_WRITE, owner->fd,
             shown ? permit->offset : FILE_SIZE);
    madvise(permit->pages, permit->size, MADV_DONTFORK);
}

static void *attachments_watch(void *started)
{
    pthread_setname_np(pthread_self(), "double-xpmem");
    sem_post(started);
    pthread_mutex_lock(&lock);
    while (state.permits) {
        for (struct permit *permit = state.permits; permit; permit = permit->next)
            if (permit->pages)
                attachment_refresh(permit);
        pthread_mutex_unlock(&lock);
        usleep(2000);
        pthread_mutex_lock(&lock);
    }
    state.watching = false;
    pthread_mutex_unlock(&lock);
    return NULL;
}

/* A starting thread may hold a sanitizer's allocator, which a fork would leave locked. */
static void attachments_start_watching(void)
{
    static sem_t started;
    pthread_t watcher;
    if (sem_init(&started, 0, 0) || pthread_create(&watcher, NULL, attachments_watch, &started) ||
        pthread_detach(watcher) || TEMP_FAILURE_RETRY(sem_wait(&started)))
        abort();
    state.watching = true;
}

int64_t xpmem_get(int64_t segid, int flags, int permit_type, void *unused)
{
    if (!enter())
        return unlock_with(0, ENOENT);
    if (segid <= 0 || flags != XPMEM_RDWR || permit_type != XPMEM_PERMIT_MODE || unused)
        return unlock_with(0, EINVAL);
    const struct process *owner = process_open((uint32_t)segid, 0);
    uint32_t index = (uint32_t)(segid / XPMEM_ID_STEP);
    if (!owner || !segment_exists(owner, index))
        return unlock_with(0, ENOENT);
    const struct segment *segment = &owner->table[index];
    unsigned needed = geteuid() == segment->user ? 0600 : 0006;
    if ((segment->mode & needed) != needed && geteuid() != 0)
        return unlock_with(0, EACCES);
    struct permit *permit = malloc(sizeof(*permit));
    if (!permit)
        return unlock_with(0, ENOMEM);
    *permit = (struct permit){.id = ++state.permits_made, .owner = owner, .index = index};
    LL_PREPEND(state.permits, permit);
    return unlock_with(permit->id, 0);
}

static int permit_attach(struct permit *permit, off_t offset, size_t size)
{
    if (!permit || !segment_exists(permit->owner, permit->index))
        return ENOENT;
    const struct segment *segment = &permit->owner->table[permit->index];
    if (permit->pages || !is_aligned((uintptr_t)offset) || (size_t)offset > segment->size ||
        size > segment->size - (size_t)offset)
        return EINVAL;
    char *pages = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return errno;
    permit->pages = pages;
    permit->size = size;
    permit->offset = segment->offset + offset;
    permit->shown = segment->has_hole; /* the wrong one, so that it is mapped now */
    attachment_refresh(permit);
    if (!state.watching)
        attachments_start_watching();
    return 0;
}

void *xpmem_attach(struct xpmem_addr where, size_t size, void *unused)
{
    (void)unused;
    struct permit *permit;
    pthread_mutex_lock(&lock);
    LL_SEARCH_SCALAR(state.permits, permit, id, where.apid);
    int failure = permit_attach(permit, where.offset, size);
    return (void *)(intptr_t)unlock_with(failure ? 0 : (intptr_t)permit->pages, failure);
}

int xpmem_release(int64_t apid)
{
    struct permit *permit;
    pthread_mutex_lock(&lock);
    LL_SEARCH_SCALAR(state.permits, permit, id, apid);
    if (!permit)
        return (int)unlock_with(0, ENOENT);
    LL_DELETE(state.permits, permit);
    if (permit->pages)
        munmap(permit->pages, permit->size);
    free(permit);
    return (int)unlock_with(0, 0);
}
