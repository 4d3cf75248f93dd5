/* Windows of a few instructions in the repeated export, the hit, and a close by another thread. */
#include "harness/test.h"
#include "pause.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    READ_WRITE = PROT_READ | PROT_WRITE,
    LEASE_SIZE = 128
};

/* ---- A repeated export, paused as it begins to write the descriptor ---- */

struct exporter {
    const struct shared *buffer;
    ipccache_desc_t *desc;
};

static void export_again(void *arg)
{
    const struct exporter *exporter = arg;
    expect_ok(ipc_handle_export(exporter->desc, exporter->buffer->ptr, exporter->buffer->size));
}

TEST(a_repeated_export_beside_a_revoke_never_describes_other_memory, .needs = CAP_HOST)
{
    enum {
        OTHERS = 256
    };
    struct shared buffer = share(NULL, BLOCK);
    ipccache_desc_t before = buffer.desc;
    ipccache_desc_t *desc =
        mmap(NULL, sizeof(*desc), READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    expect(desc != MAP_FAILED);
    struct exporter exporter = {&buffer, desc};
    pause_thread_at((struct pause_point){desc, sizeof(*desc), READ_WRITE, NULL, export_again,
                                         &exporter, false});

    /* One of these takes over the revoked export's slot. */
    expect_ok(share_revoke(NULL, &buffer, PATIENCE_MS, NULL));
    const char *others = memory_alloc(OTHERS, MEMORY_PLAIN);
    for (int i = 0; i < OTHERS; i++)
        expect_ok(ipc_handle_export(&(ipccache_desc_t){{0}}, others + i, 1));
    pause_end();

    share_again(NULL, &buffer);
    expect(memcmp(desc, &before, sizeof(*desc)) == 0 ||
           memcmp(desc, &buffer.desc, sizeof(*desc)) == 0);
    expect_zero(munmap(desc, sizeof(*desc)));
}

/* ---- A close by a thread that did not open ---- */

/* A thread that opens a handle and stays, so that its lease does. */
struct opener {
    const struct shared *buffer;
    const char *lease;
    void *ptr;
    atomic_bool opened, must_close, closed;
    pthread_t thread;
};

static void open_and_stay(void *arg)
{
    struct opener *opener = arg;
    /* A ref begins with the address of its lease, and the thread's next lease follows that. */
    ipccache_ref_t ref = hold(NULL, opener->buffer);
    opener->lease = (const char *)(uintptr_t)ref.opaque[0] + LEASE_SIZE;
    expect_ok(ipc_handle_open(&opener->ptr, opener->buffer->handle));
    let_go(NULL, ref);
    opener->opened = true;
    eventually(atomic_load(&opener->must_close));
    if (!opener->closed)
        expect_ok(ipc_handle_close(opener->ptr));
    opener->closed = true;
}

static void opener_start(struct opener *opener)
{
    opener->thread = thread_start(open_and_stay, opener);
    eventually(atomic_load(&opener->opened));
}

static void close_for_opener(void *arg)
{
    const struct opener *opener = arg;
    expect_ok(ipc_handle_close(opener->ptr));
}

/* The close looks through the leases for one that is in use. Meanwhile the use moves from a lease
 * that it has yet to read to one that it has read. */
TEST(a_close_succeeds_though_the_open_moves_between_other_threads, .needs = CAP_HOST)
{
    struct shared buffer = share(peer_start(), BLOCK);
    touch(NULL, &buffer);
    touch_handle(NULL, &buffer);
    struct opener opener = {.buffer = &buffer};
    opener_start(&opener);
    pause_thread_at(
        (struct pause_point){opener.lease, 1, READ_WRITE, NULL, close_for_opener, &opener, false});
    void *ptr;
    expect_ok(ipc_handle_open(&ptr, buffer.handle));
    opener.must_close = true;
    eventually(atomic_load(&opener.closed));
    pause_end();
    thread_join(opener.thread);
    expect_zero(stats().mappings_in_use);
}

/* Where this process has mapped its one owner's liveness page. */
static const void *find_liveness_page(void)
{
    const char *maps = scratch_read("/proc/self/maps");
    const char *line = strstr(maps, "/SYSV");
    if (!line) /* System V segments cannot be had here */
        line = strstr(maps, ".live");
    expect(line);
    while (line > maps && line[-1] != '\n')
        line--;
    return (const void *)(uintptr_t)strtoull(line, NULL, 16);
}

static void open_before_the_opener(void *arg)
{
    struct opener *opener = arg;
    touch_handle(NULL, opener->buffer);
    opener_start(opener);
}

static void open_revoked(void *arg)
{
    const struct opener *opener = arg;
    void *ptr;
    expect_status(ipc_handle_open(&ptr, opener->buffer->handle), IPCCACHE_ERR_STALE);
}

/* A hit counts itself before it reads the tag. A close takes that count for the opener's, and then
 * the tag turns out to be cleared. */
TEST(a_failed_hit_whose_count_a_close_has_taken_leaves_nothing_in_use, .needs = CAP_HOST)
{
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    touch(NULL, &buffer);
    struct opener opener = {.buffer = &buffer, .closed = true};
    pause_thread_at((struct pause_point){find_liveness_page(), 1, PROT_READ, open_before_the_opener,
                                         open_revoked, &opener, false});
    close_for_opener(&opener);
    expect(share_revoke(owner, &buffer, 0, NULL) != IPCCACHE_SUCCESS);
    pause_end();
    opener.must_close = true;
    thread_join(opener.thread);
    expect_zero(stats().mappings_in_use);
    expect_ok(share_revoke(owner, &buffer, PATIENCE_MS, NULL));
}
