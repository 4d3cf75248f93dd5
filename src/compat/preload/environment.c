/* Sets the runtimes' variables before they read them. The user's own setting wins. */
#include "compat/runtimes.h"
#include "hook.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum {
    MPICH_VERSION_SIZE = 8192 /* its MPI_MAX_LIBRARY_VERSION_STRING */
};

static void turn_off(enum runtime_id id, const char *value)
{
    char cause[RUNTIME_CAUSE_SIZE];
    if (value && runtime_choice(id, cause) == RUNTIME_UNSET)
        (void)setenv(runtimes[id].variable, value, 1);
}

/* As 402 for 4.2; 0 for one of MPICH's descendants, which give other names. */
static long mpich_version(const void *mpich)
{
    static const char label[] = "MPICH Version:";
    int (*describe)(char *, int *) =
        (int (*)(char *, int *))hook_function_beside(mpich, "PMPI_Get_library_version");
    static char text[MPICH_VERSION_SIZE];
    int length;
    if (!describe || describe(text, &length) != 0 || strncmp(text, label, strlen(label)) != 0)
        return 0;
    char *rest;
    long major = strtol(text + strlen(label), &rest, 10);
    return *rest == '.' ? 100 * major + strtol(rest + 1, NULL, 10) : 0;
}

/* MPICH does not start with a value of the wrong type, so its release must be known. A build for
 * Level Zero, which we do not catch, needs its cache. */
static const char *mpich_off_value(void)
{
    void *mpich = next_dlsym()(RTLD_DEFAULT, HOOK_MPICH_SYMBOL);
    (void)dlerror();
    if (!mpich || (!hook_function_beside(mpich, "cudaIpcOpenMemHandle") &&
                   !hook_function_beside(mpich, "hipIpcOpenMemHandle")))
        return NULL;
    long version = mpich_version(mpich);
    if (version < 400 || version > 500)
        return NULL;
    return version < 402 ? "0" : runtimes[RUNTIME_MPICH].off;
}

/* mpirun would pass the variable on to ranks on other nodes, but not LD_PRELOAD. Those would then
 * have no cache at all. */
static bool is_a_rank(void)
{
    return getenv("OMPI_COMM_WORLD_RANK") || getenv("PMIX_RANK") || getenv("PMI_RANK");
}

__attribute__((constructor)) static void set_variables(void)
{
    turn_off(RUNTIME_OPEN_MPI, is_a_rank() ? runtimes[RUNTIME_OPEN_MPI].off : NULL);
    turn_off(RUNTIME_MPICH, mpich_off_value());
    turn_off(RUNTIME_HIP, runtimes[RUNTIME_HIP].off);
}
