/* Finding libxpmem, and the owner's pages. */
#include "common.h"

#include <dlfcn.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>

static void *xpmem_find(const char *name)
{
    void *library = dlopen("libxpmem.so.0", RTLD_NOW);
    if (!library)
        fail_test("these tests need XPMEM, or its double: %s", dlerror());
    return dlsym(library, name);
}

void *xpmem_function(const char *name)
{
    void *function = xpmem_find(name);
    expect(function);
    return function;
}

bool xpmem_is_double(void)
{
    return xpmem_find("double_xpmem_notice") != NULL;
}

static void tell_the_double(void)
{
    if (xpmem_is_double())
        ((void (*)(void))xpmem_function("double_xpmem_notice"))();
}

void pages_refill(void *arg)
{
    struct shared *pages = arg;
    memory_fill(pages->ptr, pages->size, ++pages->seed, 0);
}

void pages_map(void *arg)
{
    struct shared *pages = arg;
    pages->ptr =
        mmap(NULL, pages->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    expect(pages->ptr != MAP_FAILED);
    pages_refill(pages);
}

/* Inaccessible pages take their place, so that nothing else gets the address. */
void pages_unmap(void *arg)
{
    const struct shared *pages = arg;
    expect(mmap(pages->ptr, pages->size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
                0) == pages->ptr);
    tell_the_double();
}

void pages_replace(void *arg)
{
    struct shared *pages = arg;
    expect(mmap(pages->ptr, pages->size, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == pages->ptr);
    pages_refill(pages);
    tell_the_double();
}

void pages_protect(void *arg)
{
    const struct shared *pages = arg;
    expect_zero(mprotect(pages->ptr, pages->size, PROT_READ));
}

void pages_check(void *arg)
{
    const struct shared *pages = arg;
    expect_contents(pages->ptr, pages);
}

struct shared pages_of(struct peer *owner, size_t size)
{
    static unsigned seeds;
    struct shared pages = {.size = size, .seed = seeds += 100, .kind = MEMORY_PLAIN};
    if (owner)
        peer_call(owner, pages_map, &pages);
    else
        pages_map(&pages);
    return pages;
}

struct shared range_of(struct peer *owner, const struct shared *pages, size_t offset, size_t size)
{
    struct shared range = *pages;
    range.ptr = (char *)pages->ptr + offset;
    range.size = size;
    if (owner)
        peer_call(owner, pages_refill, &range);
    else
        pages_refill(&range);
    share_again(owner, &range);
    return range;
}

struct shared share_plain(struct peer *owner)
{
    struct shared pages = pages_of(owner, BLOCK + PAGE);
    return range_of(owner, &pages, 123, BLOCK);
}

void revoke_plain(struct peer *owner, const struct shared *shared)
{
    expect_ok(share_revoke(owner, shared, PATIENCE_MS, NULL));
}

void read_and_touch(void *arg)
{
    const struct shared *buffer = arg;
    char local[SAMPLE];
    expect_ok(ipccache_read(local, &buffer->desc, 0, SAMPLE, IPCCACHE_SYNC));
    expect_pattern(local, SAMPLE, buffer->seed, 0);
    touch(NULL, buffer);
}

void run_forked(peer_fn *fn, void *arg)
{
    eventually(library_is_at_rest()); /* or a sanitizer's allocator may be locked in the child */
    pid_t child = fork();
    if (child == 0) {
        fn(arg);
        exit(0);
    }
    int status = -1;
    expect_eq(waitpid(child, &status, 0), child);
    expect_zero(status);
}

static sigjmp_buf escape;

static void on_fault(int signal)
{
    siglongjmp(escape, signal);
}

int signal_from_reading(const void *ptr)
{
    const struct sigaction catching = {.sa_handler = on_fault};
    struct sigaction bus;
    struct sigaction segv;
    expect_zero(sigaction(SIGBUS, &catching, &bus));
    expect_zero(sigaction(SIGSEGV, &catching, &segv));
    int raised = sigsetjmp(escape, true);
    if (!raised)
        (void)*(const volatile char *)ptr;
    expect_zero(sigaction(SIGBUS, &bus, NULL));
    expect_zero(sigaction(SIGSEGV, &segv, NULL));
    return raised;
}
