/* A second translation unit of dlopen.c's program, with a table of its own. */
#include <ipccache/dlopen.h>

extern "C" ipccache_status_t free_in_other_unit(const char *path, void *ptr);

ipccache_status_t free_in_other_unit(const char *path, void *ptr)
{
    ipccache_api_t api;
    const ipccache_status_t status = ipccache_dlopen(&api, path, 1);
    return status == IPCCACHE_SUCCESS ? api.ipccache_host_free(ptr) : status;
}
