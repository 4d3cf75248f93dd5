/* The host back end as a vendor: one device, whose allocator is the library's own. */
#include "tools/backend/tools.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysinfo.h>

static int host_start(char *why, size_t why_size)
{
    (void)snprintf(why, why_size, "built in");
    return 1;
}

static int host_set_device(int device)
{
    return device == 0 ? 0 : ENODEV;
}

static int host_device_name(int device, char *name, size_t name_size)
{
    (void)snprintf(name, name_size, "shared host memory");
    return host_set_device(device);
}

static int host_alloc(void **ptr, size_t size)
{
    return (int)ipccache_host_alloc(ptr, size);
}

static int host_free(void *ptr)
{
    return (int)ipccache_host_free(ptr);
}

static int host_copy(void *dst, const void *src, size_t size)
{
    memcpy(dst, src, size);
    return 0;
}

static int host_memory_free(size_t *free_bytes, size_t *total_bytes)
{
    struct sysinfo system;
    if (sysinfo(&system) != 0)
        return errno;
    *free_bytes = system.freeram * system.mem_unit;
    *total_bytes = system.totalram * system.mem_unit;
    return 0;
}

const struct backend_tools backend_tools_host = {
    .start = host_start,
    .device_name = host_device_name,
    .set_device = host_set_device,
    .alloc = host_alloc,
    .free = host_free,
    .copy = host_copy,
    .memory_free = host_memory_free,
};
