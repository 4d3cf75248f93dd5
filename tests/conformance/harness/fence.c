/* Creating, signalling and closing a fence in any process of a test. */
#include "harness/fence.h"

struct step {
    struct test_fence fence;
    uint64_t value;
    void *stream;
};

static struct test_fence in_signaller(peer_fn *fn, struct step step)
{
    if (step.fence.signaller)
        peer_call(step.fence.signaller, fn, &step);
    else
        fn(&step);
    return step.fence;
}

static void create_here(void *arg)
{
    struct step *step = arg;
    expect_ok(ipccache_fence_create(&step->fence.own, &step->fence.desc));
}

struct test_fence fence_create(struct peer *signaller)
{
    return in_signaller(create_here, (struct step){.fence.signaller = signaller});
}

static void signal_here(void *arg)
{
    const struct step *step = arg;
    expect_ok(
        ipccache_fence_signal(step->fence.own, step->value, IPCCACHE_CURRENT_DEVICE, step->stream));
}

void fence_signal(const struct test_fence *fence, uint64_t value, void *stream)
{
    (void)in_signaller(signal_here, (struct step){*fence, value, stream});
}

static void close_here(void *arg)
{
    expect_ok(ipccache_fence_close(((const struct step *)arg)->fence.own));
}

void fence_close(const struct test_fence *fence)
{
    (void)in_signaller(close_here, (struct step){.fence = *fence});
}

ipccache_fence_t *fence_open(const struct test_fence *fence)
{
    ipccache_fence_t *opened = NULL;
    expect_ok(ipccache_fence_open(&opened, &fence->desc));
    return opened;
}

uint64_t fence_value_of(const ipccache_fence_t *fence)
{
    uint64_t value = 0;
    expect_ok(ipccache_fence_query(fence, &value, NULL));
    return value;
}

bool fence_broke(const ipccache_fence_t *fence)
{
    int broken = 0;
    expect_ok(ipccache_fence_query(fence, NULL, &broken));
    return broken;
}
