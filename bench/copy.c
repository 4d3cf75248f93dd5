/* ipccache_read beside the bare copy that it ends in. */
#include "bench.h"
#include "gpu.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

enum {
    TURNS = 3,
    FILL = 0x5a
};

#define LARGE (sized(64, 1) * MIB)

struct copy {
    rkey_t rkey;
    void *dst;
    void *src; /* the mapping; for plain memory, the owner's address */
    size_t size;
    void *stream;
    bool wait_each;
    pid_t owner;
};

static void wait_for(const struct copy *copy, size_t left)
{
    if (copy->stream != IPCCACHE_SYNC && (copy->wait_each || left == 1))
        gpu_wait(copy->stream);
}

static void read_ours(void *arg, unsigned thread, size_t done, size_t count)
{
    const struct copy *copy = arg;
    (void)thread, (void)done;
    for (; count > 0; count--) {
        must(ipccache_read(copy->dst, &copy->rkey, 0, copy->size, copy->stream));
        wait_for(copy, count);
    }
}

static void read_device(void *arg, unsigned thread, size_t done, size_t count)
{
    const struct copy *copy = arg;
    (void)thread, (void)done;
    for (; count > 0; count--) {
        vendor_must(kit->copy_async(copy->dst, copy->src, copy->size, copy->stream), "copy");
        wait_for(copy, count);
    }
}

static void read_process(void *arg, unsigned thread, size_t done, size_t count)
{
    const struct copy *copy = arg;
    struct iovec local = {copy->dst, copy->size};
    struct iovec remote = {copy->src, copy->size};
    (void)thread, (void)done;
    for (; count > 0; count--)
        if (process_vm_readv(copy->owner, &local, 1, &remote, 1, 0) != (ssize_t)copy->size)
            die("process_vm_readv failed: %s", strerror(errno));
}

/* Taking turns, since the difference is small beside a drift in the machine's speed. */
static void copy_compare(const char *name, struct copy *copy, size_t size, enum rule rule,
                         double limit)
{
    bool plain = copy->stream == IPCCACHE_SYNC;
    size_t turns = sized(TURNS, 1);
    double ours[TURNS];
    double bare[TURNS];
    copy->size = size;
    for (size_t turn = 0; turn < turns; turn++) {
        ours[turn] = timer_run(read_ours, copy, 1, 1);
        bare[turn] = timer_run(plain ? read_process : read_device, copy, 1, 1);
    }
    report(name, timer_median(ours, turns), plain ? "process_vm_readv" : "bare copy",
           timer_median(bare, turns), rule, limit);
}

void bench_copy(void)
{
    struct child *owner = child_start();
    struct batch batch = batch_new(owner, &subject_explicit, 1, LARGE);
    struct copy copy = {batch.rkeys[0], vendor_alloc(LARGE), .stream = gpu_stream(0)};
    ipccache_ref_t ref;
    subject_explicit.take(&ref, &copy.rkey);
    copy.src = ref.ptr;
    copy_compare("read 4 KiB, back to back", &copy, BATCH_SMALL, ADDS_AT_MOST, 1000);
    copy.wait_each = true;
    copy_compare("read 4 KiB and wait", &copy, BATCH_SMALL, ADDS_AT_MOST, 1000);
    copy_compare("read 64 MiB and wait", &copy, LARGE, TIMES_FASTER, 0.95);
    subject_explicit.give_back(&ref, &copy.rkey);
    vendor_free(copy.dst);
    batch_free(&batch);
    child_stop(owner);
}

static void export_plain(void *arg)
{
    struct copy *copy = arg;
    copy->owner = getpid();
    copy->src = memset(allocate(LARGE, 1), FILL, LARGE);
    must(ipc_handle_export(&copy->rkey, copy->src, LARGE));
}

static void free_plain(void *arg)
{
    struct copy *copy = arg;
    must(ipccache_revoke(copy->src, LARGE, -1));
    free(copy->src);
}

void bench_cma(void)
{
    struct child *owner = child_start();
    struct copy copy = {.stream = IPCCACHE_SYNC};
    child_call(owner, export_plain, &copy, sizeof(copy));
    unsigned char *dst = copy.dst = allocate(LARGE, 1);
    must(ipccache_read(dst, &copy.rkey, 0, LARGE, IPCCACHE_SYNC));
    if (dst[0] != FILL || dst[LARGE - 1] != FILL)
        die("ipccache_read gave the wrong bytes");
    copy_compare("read 4 KiB of plain memory", &copy, BATCH_SMALL, NO_TARGET, 0);
    copy_compare("read 1 MiB of plain memory", &copy, MIB, TIMES_FASTER, 0.9);
    copy_compare("read 64 MiB of plain memory", &copy, LARGE, TIMES_FASTER, 0.9);
    free(dst);
    child_call(owner, free_plain, &copy, sizeof(copy));
    child_stop(owner);
}
