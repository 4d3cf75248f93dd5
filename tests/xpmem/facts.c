/* What the library relies on in XPMEM, asked of libxpmem itself. These hold the double to it. */
#include "common.h"

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/uio.h>

#define expect_errno(call, wanted) (expect_eq((intptr_t)(call), -1), expect_eq(errno, wanted))

struct segment {
    struct shared pages;
    int64_t id;
};

struct attachment {
    struct segment segment;
    struct peer *owner;
    int64_t permit;
    char *ptr;
};

static int64_t make(void *start, size_t size)
{
    return XPMEM(make)(start, size, XPMEM_PERMIT_MODE, (void *)0600);
}

static int64_t get(int64_t id)
{
    return XPMEM(get)(id, XPMEM_RDWR, XPMEM_PERMIT_MODE, NULL);
}

static void segment_make(void *arg)
{
    struct segment *segment = arg;
    segment->id = make(segment->pages.ptr, segment->pages.size);
    expect(segment->id > 0);
}

static void segment_remove(void *arg)
{
    expect_zero(XPMEM(remove)(((struct segment *)arg)->id));
}

static unsigned count_attachments(const char *ptr)
{
    uintptr_t start = (uintptr_t)ptr;
    return count_maps(path_of("%lx-%lx rw-s", start, start + 4 * PAGE).text);
}

static void expect_detached(void *ptr)
{
    expect_zero(count_attachments(ptr));
}

static struct attachment attach(void)
{
    struct attachment at = {.owner = peer_start()};
    at.segment.pages = pages_of(at.owner, 4 * PAGE);
    peer_call(at.owner, segment_make, &at.segment);
    at.permit = get(at.segment.id);
    at.ptr = XPMEM(attach)((struct xpmem_addr){at.permit, 0}, 4 * PAGE, NULL);
    expect_eq(count_attachments(at.ptr), 1);
    expect_contents(at.ptr, &at.segment.pages);
    return at;
}

/* As the library copies: the attachment is the local side, and the process its own peer. */
static ssize_t copy_by_kernel(const char *attached)
{
    char byte;
    return process_vm_writev(getpid(), &(struct iovec){(void *)attached, 1}, 1,
                             &(struct iovec){&byte, 1}, 1, 0);
}

static void expect_bus_errors(const struct attachment *at)
{
    if (xpmem_is_double())
        eventually(signal_from_reading(at->ptr) != 0);
    expect_eq(signal_from_reading(at->ptr), SIGBUS);
    expect_errno(copy_by_kernel(at->ptr), EFAULT);
}

TEST(xpmem_takes_only_whole_pages_of_a_segment)
{
    struct attachment at = attach();
    char *own = pages_of(NULL, 2 * PAGE).ptr;
    expect_errno(make(own + 1, PAGE), EINVAL);
    expect_errno(make(own, PAGE + 1), EINVAL);
    int64_t permit = get(at.segment.id);
    expect_errno(XPMEM(attach)((struct xpmem_addr){permit, 1}, PAGE, NULL), EINVAL);
    expect_errno(XPMEM(attach)((struct xpmem_addr){permit, 0}, 5 * PAGE, NULL), EINVAL);
}

TEST(xpmem_detaches_at_the_release_of_a_permit)
{
    struct attachment at = attach();
    expect_eq(copy_by_kernel(at.ptr), 1);
    expect_zero(XPMEM(release)(at.permit));
    expect_detached(at.ptr);
    expect_errno(XPMEM(release)(at.permit), ENOENT);
}

TEST(xpmem_raises_sigbus_once_the_segment_is_removed)
{
    struct attachment at = attach();
    peer_call(at.owner, segment_remove, &at.segment);
    expect_bus_errors(&at);
    expect_errno(get(at.segment.id), ENOENT);
    expect_zero(XPMEM(release)(at.permit));
}

TEST(xpmem_raises_sigbus_once_the_owner_is_dead)
{
    struct attachment at = attach();
    peer_kill(at.owner);
    expect_bus_errors(&at);
    expect_errno(get(at.segment.id), ENOENT);
    expect_zero(XPMEM(release)(at.permit));
}

static void pages_vacate(void *arg)
{
    const struct shared *pages = arg;
    pages_unmap(arg);
    expect_zero(munmap(pages->ptr, PAGE));
}

TEST(xpmem_shows_whatever_is_at_the_owners_address)
{
    struct attachment at = attach();
    peer_call(at.owner, pages_unmap, &at.segment.pages);
    expect_bus_errors(&at);
    peer_call(at.owner, pages_replace, &at.segment.pages);
    if (xpmem_is_double())
        eventually(signal_from_reading(at.ptr) == 0);
    expect_contents(at.ptr, &at.segment.pages);
    peer_call(at.owner, pages_vacate, &at.segment.pages);
    expect_bus_errors(&at);
}

TEST(xpmem_lets_a_holder_write_to_pages_that_their_owner_cannot)
{
    struct attachment at = attach();
    peer_call(at.owner, pages_protect, &at.segment.pages);
    memory_fill(at.ptr, 4 * PAGE, ++at.segment.pages.seed, 0);
    peer_call(at.owner, pages_check, &at.segment.pages);
}

static void owner_forks_and_writes(void *pages)
{
    run_forked(pages_check, pages);
    pages_refill(pages);
}

TEST(xpmem_gives_a_child_no_attachment_and_stays_with_the_parents)
{
    struct attachment at = attach();
    run_forked(expect_detached, at.ptr);
    peer_call(at.owner, owner_forks_and_writes, &at.segment.pages);
    expect_contents(at.ptr, &at.segment.pages);
}
