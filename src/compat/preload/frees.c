/* Notices when a program gets a way to free CUDA memory that passes our wrappers by.
 *
 * libipccache hardly polls what was allocated through a wrapper, since its free will come through
 * one too. Where that may not hold, it has to be told. */
#include "compat/private.h"
#include "hook.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

/* They free only what they have allocated by the same route: NVIDIA's libraries, and Open MPI 4. */
static const char *const self_contained[] = {
    "libcublas",   "libcudnn",    "libcufft",    "libcufile", "libcupti", "libcurand",
    "libcusolver", "libcusparse", "libcutensor", "libnccl",   "libnv",    "libmca_common_cuda"};

void frees_note_lookup(const char *name, const void *caller)
{
    Dl_info library;
    const char *path = dladdr(caller, &library) ? library.dli_fname : "";
    for (size_t i = 0; i < sizeof(self_contained) / sizeof(*self_contained); i++)
        if (hook_is_named(path, self_contained[i]))
            return;
    /* UCX is about to lead linked calls past us, both allocations and frees. So what is allocated
     * through a wrapper after this is again freed through one. */
    bool for_good = !hook_is_named(path, "libucm");
    ipccache_private_unhook_all(for_good);
    if (!for_good ||
        !getenv("IPCCACHE_LOG")) /* logging reads the settings, and warns of bad ones */
        return;
    char text[256];
    snprintf(text, sizeof(text), "%.160s has looked up %s, so every export is polled", path, name);
    ipccache_private_log(IPCCACHE_LOG_INFO, text);
}

void frees_note_release(int device)
{
    static void *_Atomic found;
    if (!found)
        found = hook_vendor_function(IPCCACHE_BACKEND_CUDA, "cuDevicePrimaryCtxGetState");
    int (*get_state)(int, unsigned *, int *) = (int (*)(int, unsigned *, int *))found;
    unsigned flags;
    int active;
    if (!get_state || get_state(device, &flags, &active) != 0 || !active)
        ipccache_private_unhook_all(false);
}
