/* The kit for the host back end, which has nothing beyond its tools. */
#include "harness/kit.h"

static unsigned start(void)
{
    return CAP_EQUAL_PIDS | CAP_NO_PTRACE;
}

const struct kit kit_host = {.name = "host", .backend = IPCCACHE_BACKEND_HOST, .start = start};
