/* The steps of a program that uses only the route which the variable ROUTE names. */
#include "program.h"

#include <stdlib.h>
#include <string.h>

const struct route *the_route(void)
{
    static const struct route *_Atomic loaded;
    if (!loaded) {
        const char *path = getenv("ROUTE");
        if (!path)
            fail_test("ROUTE must name a module built from route.c");
        void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
        if (!module)
            fail_test("%s", dlerror());
        loaded = dlsym(module, "route");
        expect(loaded);
    }
    return loaded;
}

const struct route_calls *calls(void)
{
    return the_route()->header.open ? &the_route()->header : &the_route()->vendor;
}

unsigned open_flags(void)
{
    return !the_route()->hip_version || the_route()->hip_version() >= 600;
}

/* The others stay, since the simulated kernel driver is one. */
struct peer *plain_peer_start(void)
{
    const char *preloaded = getenv("LD_PRELOAD");
    struct path all = path_of("%s", preloaded ? preloaded : "");
    struct path kept = path_of("LD_PRELOAD=");
    char *rest = all.text;
    for (const char *library; (library = strsep(&rest, ": ")) != NULL;)
        if (!strstr(library, "libipccache_preload"))
            kept = path_of("%s%s:", kept.text, library);
    return peer_start(.env = {kept.text});
}

static void make(void *arg)
{
    struct shared *shared = arg;
    if (!shared->ptr)
        shared->ptr = memory_alloc(shared->size, MEMORY_DEVICE);
    memory_fill_ends(shared->ptr, shared->size, shared->seed);
    expect_zero(calls()->get(shared->handle, shared->ptr));
}

static void make_by_route(void *arg)
{
    struct shared *shared = arg;
    expect_zero(the_route()->alloc(&shared->ptr, shared->size));
    make(shared);
}

static struct shared offer_from(struct peer *owner, peer_fn *maker, size_t size)
{
    static unsigned seed;
    struct shared shared = {.size = size, .seed = ++seed};
    peer_call(owner, maker, &shared);
    return shared;
}

struct shared offer(struct peer *owner, size_t size)
{
    return offer_from(owner, make, size);
}

struct shared lend(struct peer *owner, size_t size)
{
    return offer_from(owner, make_by_route, size);
}

static void unmake(void *arg)
{
    expect_zero(the_route()->free(((struct shared *)arg)->ptr));
}

void withdraw(struct peer *owner, struct shared *shared)
{
    peer_call(owner, unmake, shared);
}

void *open_checked(const struct shared *shared)
{
    void *ptr;
    expect_zero(calls()->open(&ptr, shared->handle, open_flags()));
    expect_contents(ptr, shared);
    return ptr;
}

void visit(const struct shared *shared)
{
    expect_zero(calls()->close(open_checked(shared)));
}

bool first_close_unmaps(void)
{
    int hip = the_route()->hip_version ? the_route()->hip_version() : 0;
    return !the_route()->header.open && !(hip >= 507 && hip <= 601);
}

void keep(const struct shared *shared)
{
    if (first_close_unmaps() && the_route()->hip_version && the_route()->hip_version() > 702 &&
        !kit_has(CAP_UNIQUE_HANDLES))
        skip_test("an idle mapping might be in a later open's way on an unknown release of HIP");
    uint64_t before = stats().mappings;
    visit(shared);
    visit(shared);
    expect_eq(stats().mappings, before + 1);
}

void keep_here(void *shared)
{
    keep(shared);
}
