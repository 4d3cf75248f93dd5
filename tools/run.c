/* `ipccache run`: starts a program with the preload library. */
#include "compat/runtimes.h"
#include "tools/commands.h"

#include <dlfcn.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PRELOAD_NAME "libipccache_preload.so"
#define SEPARATORS " :" /* of LD_PRELOAD, which has no way to quote them */

/* The exit statuses of env(1), which programs seldom use themselves. */
enum {
    EXIT_NOT_STARTED = 125,
    EXIT_NOT_RUNNABLE = 126,
    EXIT_NOT_FOUND = 127
};

/* The preload library must be the one beside the libipccache that this command loaded. */
static bool find_preload(char path[PATH_MAX])
{
    Dl_info library;
    char real[PATH_MAX];
    if (!dladdr(ipccache_version(), &library) || !realpath(library.dli_fname, real)) {
        complain("cannot tell where libipccache was loaded from");
        return false;
    }
    const char *folder = dirname(real);
    if (snprintf(path, PATH_MAX, "%s/" PRELOAD_NAME, folder) >= PATH_MAX)
        errno = ENAMETOOLONG;
    else if (access(path, R_OK) == 0)
        return true;
    complain("cannot use %s/" PRELOAD_NAME ": %s", folder, strerror(errno));
    return false;
}

static bool is_listed(const char *list, const char *item)
{
    while (*list) {
        size_t length = strcspn(list, SEPARATORS);
        if (length == strlen(item) && memcmp(list, item, length) == 0)
            return true;
        list += length + (list[length] != '\0');
    }
    return false;
}

/* Last, since a sanitizer's runtime has to come first. */
static bool variable_append(const char *variable, const char *item)
{
    const char *list = getenv(variable);
    if (!list)
        list = "";
    if (is_listed(list, item))
        return true;
    char *joined = NULL;
    if (asprintf(&joined, "%s%s%s", list, *list ? ":" : "", item) < 0)
        die("out of memory");
    bool done = setenv(variable, joined, 1) == 0;
    if (!done)
        complain("cannot set %s: %s", variable, strerror(errno));
    free(joined);
    return done;
}

static bool set_preload(char *path)
{
    if (!strpbrk(path, SEPARATORS))
        return variable_append("LD_PRELOAD", path);
    /* The search path can hold spaces, though not its own separators. */
    if (strpbrk(path, ":;")) {
        complain("the dynamic loader cannot preload %s: move it to a path without ':' or ';'",
                 path);
        return false;
    }
    return variable_append("LD_LIBRARY_PATH", dirname(path)) &&
           variable_append("LD_PRELOAD", PRELOAD_NAME);
}

static void explain_variable(const char *variable, const char *reason)
{
    printf("%s=", variable);
    text_print(stdout, getenv(variable));
    printf("\n  because %s\n", reason);
}

/* The preload library makes these choices itself, as each program starts. */
static void explain_runtime(enum runtime_id id)
{
    const struct runtime *runtime = &runtimes[id];
    char cause[RUNTIME_CAUSE_SIZE];
    enum runtime_choice choice = runtime_choice(id, cause);
    if (choice == RUNTIME_UNSET) {
        printf("%s: %s\n  because %s\n", runtime->name, runtime->action, runtime->reason);
        return;
    }
    printf("%s: %s\n  because ", runtime->name,
           choice == RUNTIME_OFF ? "nothing more to set" : "left alone");
    text_print(stdout, cause);
    printf("\n");
}

static int run_main(const struct command *command, int argc, char **argv)
{
    bool explain = false;
    while (option_next(command, argc, argv))
        explain = true;
    if (optind == argc && !explain)
        usage_error(command, "no program given");
    char path[PATH_MAX];
    if (!find_preload(path))
        return EXIT_NOT_STARTED;
    bool by_search = strpbrk(path, SEPARATORS) != NULL;
    if (!set_preload(path))
        return EXIT_NOT_STARTED;
    if (explain) {
        explain_variable("LD_PRELOAD",
                         "that library stands in for the IPC calls of CUDA, HIP and ROCr");
        if (by_search)
            explain_variable("LD_LIBRARY_PATH", "LD_PRELOAD cannot hold a path with a space");
        for (enum runtime_id id = 0; id < RUNTIME_COUNT; id++)
            explain_runtime(id);
        return EXIT_SUCCESS;
    }
    execvp(argv[optind], argv + optind);
    int error = errno;
    complain("cannot run '%s': %s", argv[optind], strerror(error));
    return error == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_RUNNABLE;
}

const struct command command_run = {
    .name = "run",
    .synopsis = "ipccache run [--explain] [--] PROGRAM [ARGUMENT]...",
    .summary = "Run an unmodified CUDA or ROCm program with the cache",
    .help = "Adds " PRELOAD_NAME " to LD_PRELOAD, for the program and its children.\n"
            "UCX, Open MPI and MPICH then use this cache in place of their own.\n"
            "With IPCCACHE_STATS=y each process says at exit what was caught.\n\n"
            "  --explain  print what would be set, and why; run nothing\n\n"
            "The exit status is the program's, or 125 if the library is missing, 126 if the\n"
            "program cannot be run and 127 if it is not found.\n",
    .options = (const struct option[]){{"explain", no_argument, NULL, 'e'}, OPTIONS_END},
    .operands_end_options = true,
    .run = run_main,
};
