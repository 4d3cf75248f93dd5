/* At exit, with IPCCACHE_STATS=y: says so if the preload library caught nothing. */
#include "hook.h"

#include <ipccache/vendor.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool has_a_gpu_runtime(void)
{
    return hook_vendor_function(IPCCACHE_BACKEND_CUDA, "cuInit") ||
           hook_vendor_function(IPCCACHE_BACKEND_HIP, "hipMalloc") ||
           hook_vendor_function(IPCCACHE_BACKEND_HSA, "hsa_init");
}

static bool parent_has_this_library(void)
{
    char path[32];
    snprintf(path, sizeof(path), "/proc/%d/maps", getppid());
    FILE *maps = fopen(path, "re");
    if (!maps)
        return false;
    char *line = NULL;
    size_t size = 0;
    bool found = false;
    while (!found && getline(&line, &size, maps) > 0)
        found = strstr(line, "/libipccache_preload.so") != NULL;
    free(line);
    fclose(maps);
    return found;
}

/* The program that the user started speaks, but not each of its scripts' helpers. The variable is
 * looked at first because asking the library reads all the settings, and warns of bad ones. */
__attribute__((destructor)) static void report(void)
{
    if (getenv("IPCCACHE_STATS") && (has_a_gpu_runtime() || !parent_has_this_library()))
        ipccache_vendor_report();
}
