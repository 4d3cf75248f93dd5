/* Your program just calls cudaMalloc or hipMalloc and runs kernels. This one borrows the project's
 * loader for those calls, so that it builds without a toolkit. */
#include "buffers.h"

#include "exchange.h"
#include "tools/backend/tools.h"

#include <stdlib.h>

static const struct backend_tools *tools;

static int start(ipccache_backend_t backend)
{
    char why[256];
    tools = backend_tools(backend);
    return tools && tools->start(why, sizeof(why)) > 0 && tools->set_device(0) == 0;
}

const char *buffers_start(void)
{
    if (start(IPCCACHE_BACKEND_CUDA))
        return "CUDA";
    if (start(IPCCACHE_BACKEND_HIP))
        return "HIP";
    (void)start(IPCCACHE_BACKEND_HOST); /* It cannot fail. */
    return "host";
}

uint32_t *buffer_alloc(size_t words)
{
    void *buffer = NULL;
    require(tools->alloc(&buffer, words * sizeof(uint32_t)) == 0, "cannot allocate a buffer");
    return buffer;
}

void buffer_free(uint32_t *buffer)
{
    require(tools->free(buffer) == 0, "cannot free a buffer");
}

static uint32_t word(size_t index, int seed)
{
    return (uint32_t)index + ((uint32_t)seed + 1) * 2654435761U;
}

void buffer_fill(uint32_t *buffer, size_t words, int seed)
{
    uint32_t *contents = malloc(words * sizeof(*contents));
    require(contents != NULL, "out of memory");
    for (size_t i = 0; i < words; i++)
        contents[i] = word(i, seed);
    require(tools->copy(buffer, contents, words * sizeof(*contents)) == 0, "cannot fill a buffer");
    free(contents);
}

void buffer_check(const uint32_t *buffer, size_t words, int seed)
{
    uint32_t *contents = malloc(words * sizeof(*contents));
    require(contents != NULL, "out of memory");
    require(tools->copy(contents, buffer, words * sizeof(*contents)) == 0, "cannot read a buffer");
    for (size_t i = 0; i < words; i++)
        require(contents[i] == word(i, seed), "a buffer's contents are wrong");
    free(contents);
}
