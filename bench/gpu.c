/* Streams and kernels, from the conformance suite's kit. */
#include "gpu.h"

#include "bench.h"

void gpu_start(void)
{
    if (kit)
        return;
    if (!kit_choose(vendor_name(vendor()->id)))
        die("there is no kit for %s", vendor_name(vendor()->id));
    kit_start();
}

void *gpu_stream(unsigned index)
{
    static void *streams[2];
    gpu_start();
    if (!streams[index])
        vendor_must(kit->stream_create(&streams[index]), "create a stream");
    return streams[index];
}

void gpu_wait(void *stream)
{
    vendor_must(kit->stream_sync(stream), "wait for a stream");
}

void gpu_spin(void *stream, unsigned ms)
{
    vendor_must(kit->launch_spin(stream, ms), "launch a kernel");
}
