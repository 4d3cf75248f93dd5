/* Preloaded into the conformance suite, so that a test's own process runs on one build of the
 * library, $COMPAT_TEST_LIBRARY, and the peers that it starts on another, $COMPAT_PEER_LIBRARY. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *file_of(const void *address)
{
    Dl_info info;
    return address && dladdr(address, &info) ? info.dli_fname : "nothing";
}

/* Otherwise a mistake in a path would compare a release with itself, and pass. */
static void require_library(const char *wanted)
{
    const char *loaded = file_of(dlsym(RTLD_DEFAULT, "ipc_handle_open"));
    if (wanted && strcmp(loaded, wanted) == 0)
        return;
    fprintf(stderr, "this process runs on %s, not on %s\n", loaded, wanted ? wanted : "(unset)");
    _exit(EXIT_FAILURE);
}

static void preload_in_children(const char *library)
{
    static const char in_this_module = 0;
    char *preload;
    if (asprintf(&preload, "%s %s", file_of(&in_this_module), library) < 0 ||
        setenv("LD_PRELOAD", preload, 1) != 0)
        _exit(EXIT_FAILURE);
    free(preload);
}

/* The suite starts itself with its role as the first argument. */
__attribute__((constructor)) static void choose_library(int argc, char **argv)
{
    const char *role = argc > 1 ? argv[1] : "";
    if (strcmp(role, "--peer") == 0) {
        require_library(getenv("COMPAT_PEER_LIBRARY"));
    } else if (strcmp(role, "--test") == 0) {
        require_library(getenv("COMPAT_TEST_LIBRARY"));
        preload_in_children(getenv("COMPAT_PEER_LIBRARY"));
    }
}
