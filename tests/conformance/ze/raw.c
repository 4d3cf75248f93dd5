/* Allocating, getting and opening with no library in between. */
#include "ze/raw.h"

#include <fcntl.h>
#include <string.h>

static void do_share(void *arg)
{
    struct raw *raw = arg;
    raw->ptr = memory_alloc(raw->size, MEMORY_DEVICE);
    memory_fill_ends(raw->ptr, raw->size, raw->seed);
    memset(&raw->handle, 0xee, sizeof(raw->handle));
    expect_zero(ze.zeMemGetIpcHandle(CONTEXT, raw->ptr, &raw->handle));
}

struct raw raw_share(struct peer *peer, size_t size)
{
    static unsigned seeds = 1000;
    struct raw raw = {.size = size, .seed = ++seeds};
    if (peer)
        peer_call(peer, do_share, &raw);
    else
        do_share(&raw);
    return raw;
}

void raw_free(struct peer *peer, struct raw *raw)
{
    share_free(peer, &(struct shared){.ptr = raw->ptr});
}

void *raw_open(ze_ipc_mem_handle_t handle)
{
    void *ptr = NULL;
    expect_zero(ze.zeMemOpenIpcHandle(CONTEXT, DEVICE(0), handle, 0, &ptr));
    return ptr;
}

bool raw_leads_to(ze_ipc_mem_handle_t handle, const struct raw *raw)
{
    void *ptr = raw_open(handle);
    bool matches = memory_ends_match(ptr, raw->size, raw->seed);
    expect_zero(ze.zeMemCloseIpcHandle(CONTEXT, ptr));
    return matches;
}

int handle_fd(const void *handle)
{
    int fd;
    memcpy(&fd, handle, sizeof(fd));
    return fd;
}

bool fd_is_open(int fd)
{
    return fcntl(fd, F_GETFD) >= 0;
}

void need_new_loader(void)
{
    if (!ze.zeMemPutIpcHandle)
        skip_test("this loader has no zeMemPutIpcHandle");
}
