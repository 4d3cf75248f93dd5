/* A gate is a kernel that waits for a flag. */
#include "harness/gate.h"

#include "harness/memory.h"

static void set_flag(const struct gate *gate, uint32_t value)
{
    expect_zero(tools->copy(gate->flag, &value, sizeof(value)));
}

struct gate gate_shut(void)
{
    struct gate gate = {.flag = memory_alloc(sizeof(uint32_t), MEMORY_DEVICE)};
    set_flag(&gate, 0);
    expect_zero(kit->stream_create(&gate.stream));
    expect_zero(kit->launch_wait(gate.stream, gate.flag));
    return gate;
}

void gate_open(const struct gate *gate)
{
    expect(kit->stream_busy(gate->stream));
    set_flag(gate, 1);
}

void gate_end(const struct gate *gate)
{
    expect_zero(kit->stream_sync(gate->stream));
    expect_zero(kit->stream_destroy(gate->stream));
}
