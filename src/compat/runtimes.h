/* The runtimes whose settings the preload library changes, and what the user has set already. */
#ifndef IPCCACHE_COMPAT_RUNTIMES_H
#define IPCCACHE_COMPAT_RUNTIMES_H

#include <stdbool.h>

enum runtime_id {
    RUNTIME_UCX,
    RUNTIME_UCX_ROCM,
    RUNTIME_OPEN_MPI,
    RUNTIME_MPICH,
    RUNTIME_HIP,
    RUNTIME_COUNT
};

/* Whose map and unmap the preload library stands in for. They change from release to release. */
#define RUNTIME_UCX_VERSION "1.22.0"

/* A file of settings. */
struct runtime_file {
    const char *folder; /* the variable that names its folder; NULL if `name` is the whole path */
    const char *name;
};

struct runtime {
    const char *name;
    const char *variable, *off; /* what turns off the behaviour that is in the way */
    const char *const *aliases; /* other names of that variable; each list here ends with a NULL */
    const char *const *tuning;  /* whoever sets one of these wants the runtime's own cache */
    const char *file_prefix;    /* the start of a variable's name that its files leave out */
    const struct runtime_file *files; /* the one that wins comes first */
    const char *action, *reason;      /* for `ipccache run --explain` */
};
extern const struct runtime runtimes[RUNTIME_COUNT];

enum runtime_choice {
    RUNTIME_UNSET,
    RUNTIME_OFF,
    RUNTIME_LEFT_ALONE,
};

enum {
    RUNTIME_CAUSE_SIZE = 512
};
/* Unless it is UNSET, `cause` gets the setting and where it is made, as text from outside. */
enum runtime_choice runtime_choice(enum runtime_id id, char cause[RUNTIME_CAUSE_SIZE]);

#endif
