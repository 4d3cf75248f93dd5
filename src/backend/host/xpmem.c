/* XPMEM: the owner makes a segment of the pages under an export, and a holder attaches that. */
#include "backend/host/xpmem.h"

#include "backend/host/pages.h"
#include "backend/loader.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/settings.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define XPMEM_SONAME "libxpmem.so.0"

enum {
    XPMEM_PERMIT_MODE = 1,
    XPMEM_RDWR = 2
};

struct xpmem_addr {
    int64_t permit;
    off_t offset;
};

/* Each gives -1 and errno if it fails. */
#define XPMEM_SYMBOLS(X)                                                                           \
    X(int64_t, xpmem_make, (void *, size_t, int, void *))                                          \
    X(int, xpmem_remove, (int64_t))                                                                \
    X(int64_t, xpmem_get, (int64_t, int, int, void *))                                             \
    X(int, xpmem_release, (int64_t))                                                               \
    X(void *, xpmem_attach, (struct xpmem_addr, size_t, void *))

static struct xpmem_functions {
// NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator
#define POINTER(result, name, parameters) result(*name) parameters;
    XPMEM_SYMBOLS(POINTER)
} call;

static atomic_bool sought, loaded;

/* A forked child has the library, but has to open the device for itself. */
static struct {
    pthread_mutex_t lock; /* libxpmem opens the device in its first call, and takes no lock */
    atomic_bool open;
} device = {.lock = PTHREAD_MUTEX_INITIALIZER};
FORK_ZEROES(device);

static size_t page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

static size_t whole_pages(size_t size)
{
    return (size + page_size() - 1) & -page_size();
}

/* ---- Starting ---- */

void xpmem_load(void)
{
#define SYMBOL(result, name, parameters) {#name, offsetof(struct xpmem_functions, name), false},
    static const struct loader_symbol symbols[] = {XPMEM_SYMBOLS(SYMBOL)};
    if (sought || !settings_get(SETTING_XPMEM))
        return;
    void *library = loader_load(XPMEM_SONAME);
    if (library &&
        !symbols_bind(dlsym, library, symbols, sizeof(symbols) / sizeof(*symbols), &call))
        loaded = true;
    sought = true;
}

/* Only a call that needs the device's state makes a forked child open it again. This one makes a
 * segment of the page at address 0, which nobody has the right to attach. */
static bool xpmem_open_device(void)
{
    pthread_mutex_lock(&device.lock);
    int64_t id = device.open ? -1 : call.xpmem_make(NULL, page_size(), XPMEM_PERMIT_MODE, NULL);
    if (id != -1) {
        (void)call.xpmem_remove(id);
        device.open = true;
    }
    pthread_mutex_unlock(&device.lock);
    return device.open;
}

const char *xpmem_lack(void)
{
    if (!settings_get(SETTING_XPMEM))
        return "IPCCACHE_XPMEM is n";
    if (!loaded)
        return XPMEM_SONAME " is not installed";
    if (!device.open && !xpmem_open_device())
        return "/dev/xpmem does not open";
    return NULL;
}

/* ---- The owner ---- */

/* An attachment is always writable, even where the owner's own pages are not. */
bool xpmem_can_expose(const void *ptr, size_t size)
{
    bool writable = false;
    return !xpmem_lack() && pages_are_writable(ptr, size, &writable) == 0 && writable;
}

ipccache_status_t xpmem_expose(struct xpmem_segment *segment, const struct backend_memory *memory,
                               struct backend_part *part)
{
    const char *lack = xpmem_lack();
    if (lack)
        return error_set(IPCCACHE_ERR_UNSUPPORTED, "%s", lack);
    size_t offset = (uintptr_t)memory->base % page_size();
    if (!segment->id) {
        bool writable = false;
        int failure = pages_are_writable(memory->base, memory->size, &writable);
        if (failure)
            return error_system(failure, "cannot read " PAGES_LIST);
        if (!writable)
            return error_set(IPCCACHE_ERR_UNSUPPORTED,
                             "plain host memory cannot be mapped, since some of it is read-only "
                             "or unmapped; use ipccache_read");
        int64_t id = call.xpmem_make(memory->base - offset, whole_pages(offset + memory->size),
                                     XPMEM_PERMIT_MODE, (void *)(uintptr_t)(S_IRUSR | S_IWUSR));
        if (id == -1)
            return error_system(errno, "xpmem_make cannot expose %zu bytes", memory->size);
        segment->id = id;
    }
    part->size = memory->size;
    memcpy(part->data, &(struct xpmem_part){segment->id, offset}, sizeof(struct xpmem_part));
    return IPCCACHE_SUCCESS;
}

void xpmem_withdraw(const struct xpmem_segment *segment)
{
    if (segment->id)
        (void)call.xpmem_remove(segment->id);
}

/* ---- The holder. A mapping's state is its access permit ---- */

/* Releasing a permit detaches what was attached with it. Its number is never used again, so unlike
 * a detach by address this is safe to repeat. */
static enum backend_closure xpmem_close(const struct backend_context *ctx,
                                        struct backend_mapping *mapping, bool background)
{
    (void)ctx;
    (void)background;
    if (call.xpmem_release((int64_t)mapping->state[0]) == 0 || errno == ENOENT)
        return BACKEND_CLOSED;
    (void)error_system(errno, "xpmem_release failed");
    return BACKEND_CLOSE_FAILED;
}

static ipccache_status_t xpmem_refused(const char *function, int failure,
                                       enum backend_refusal *refusal)
{
    if (failure == ENOENT)
        return error_driver(IPCCACHE_ERR_UNREACHABLE, failure,
                            "%s finds no such segment: its owner is gone, or has closed /dev/xpmem",
                            function);
    if (failure == ENOMEM)
        *refusal = BACKEND_REFUSED_FULL;
    return error_map(failure, "%s cannot map the owner's plain memory", function);
}

static ipccache_status_t xpmem_open(const struct backend_request *request,
                                    struct backend_mapping *mapping, enum backend_refusal *refusal)
{
    if (!request->source)
        return error_set(IPCCACHE_ERR_INVALID, "the descriptor of plain memory is damaged");
    struct backend_part part;
    ipccache_status_t status = request->source->next(request->source, &part);
    if (status != IPCCACHE_SUCCESS)
        return status;
    struct xpmem_part exposed;
    memcpy(&exposed, part.data, sizeof(exposed));
    if (part.size != request->size || exposed.offset >= page_size() || part.size > SIZE_MAX / 2)
        return error_set(IPCCACHE_ERR_INVALID, "the owner's segment does not fit the descriptor");

    int64_t permit = call.xpmem_get(exposed.segment, XPMEM_RDWR, XPMEM_PERMIT_MODE, NULL);
    if (permit == -1)
        return xpmem_refused("xpmem_get", errno, refusal);
    char *pages = call.xpmem_attach((struct xpmem_addr){permit, 0},
                                    whole_pages(exposed.offset + part.size), NULL);
    if (pages == MAP_FAILED) {
        status = xpmem_refused("xpmem_attach", errno, refusal);
        (void)call.xpmem_release(permit);
        return status;
    }
    mapping->base = pages + exposed.offset;
    mapping->size = part.size;
    mapping->state[0] = (uint64_t)permit;
    return IPCCACHE_SUCCESS;
}

const struct backend_kind host_xpmem_kind = {
    .name = "xpmem",
    .backend = &backend_host,
    .id = IPCCACHE_KIND_PLAIN,
    .maps = true,
    .stays_idle = true,
    .no_native_handle = PLAIN_NO_NATIVE_HANDLE,
    .monitor = MONITOR_NONE,
    .closing = CLOSE_SHARED_THREAD,
    .open = xpmem_open,
    .close = xpmem_close,
};
