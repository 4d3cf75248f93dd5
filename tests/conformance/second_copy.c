/* An owner with two copies of the library, each of which has exports of its own. */
#include "harness/test.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <string.h>
#include <sys/sendfile.h>
#include <unistd.h>

enum {
    SMALL = 4 * KIB /* carved from a slab, so that the next one gets the same handle */
};

static __typeof__(&ipc_handle_get) second_handle_get;

/* The loader would give the first copy again for the same file. */
static void load_second_copy(void)
{
    Dl_info first;
    expect(dladdr(ipccache_status_string(IPCCACHE_SUCCESS), &first));
    struct path path = scratch_path("second.so");
    int from = open(first.dli_fname, O_RDONLY | O_CLOEXEC);
    int to = open(path.text, O_WRONLY | O_CREAT | O_CLOEXEC, 0700);
    expect(sendfile(to, from, NULL, INT32_MAX) > 0);
    close(from);
    close(to);
    void *second = dlopen(path.text, RTLD_NOW | RTLD_LOCAL);
    expect(second);
    second_handle_get = (__typeof__(second_handle_get))dlsym(second, "ipc_handle_get");
}

static void free_and_export_again_from_the_second_copy(void *arg)
{
    struct shared *buffer = arg;
    if (!second_handle_get)
        load_second_copy();
    memory_free(buffer->ptr);
    expect(memory_alloc(SMALL, MEMORY_DEVICE) == buffer->ptr);
    unsigned char handle[IPCCACHE_HANDLE_SIZE];
    expect_ok(second_handle_get(handle, buffer->ptr));
    expect_zero(memcmp(handle, buffer->handle, sizeof(handle)));
}

static void find_what_is_freed(void *unused)
{
    (void)unused;
    (void)ipccache_reclaim(0);
}

/* The first copy has not noticed the free, and the holder is linked to it. The second copy starts
 * after the first one's export in one round, and before it in the other. */
TEST(a_revoke_finds_the_holder_of_a_handle_that_has_passed_to_a_second_copy,
     .needs = CAP_CUDA | CAP_DOUBLE)
{
    struct peer *owner = peer_start();
    struct shared neighbour = share(owner, SMALL);
    touch_handle(NULL, &neighbour);
    eventually(count_maps("attach-ring") == 1);
    for (int round = 0; round < 2; round++) {
        struct shared buffer = share(owner, SMALL);
        peer_call(owner, free_and_export_again_from_the_second_copy, &buffer);
        void *ptr;
        expect_ok(ipc_handle_open(&ptr, buffer.handle));
        peer_run(owner, find_what_is_freed);
        expect(share_revoke(owner, &buffer, 0, NULL) != IPCCACHE_SUCCESS);
        expect_ok(ipc_handle_close(ptr));
        expect_ok(share_revoke(owner, &buffer, PATIENCE_MS, NULL));
    }
    peer_kill(owner);
}
