/* Starts this program again as a fresh process, in surroundings of its own. */
#ifndef CONFORMANCE_SPAWN_H
#define CONFORMANCE_SPAWN_H

#include <stdbool.h>
#include <sys/types.h>

enum {
    SPAWN_ENV_MAX = 6,
    SPAWN_CHANNEL = 3 /* the child's fd for `channel` */
};

/* A child inherits its parent's environment, limits and filter, and these are applied on top. */
struct surroundings {
    const char *env[SPAWN_ENV_MAX]; /* "NAME=value" sets and "NAME" unsets */
    unsigned max_fds;               /* as `ulimit -n` */
    bool no_ptrace;                 /* ptrace, process_vm_* and pidfd_* give EPERM */
    bool container;                 /* pid and mount namespaces of its own: its pid is 1 */
    bool no_vendor;                 /* the vendor's runtime is not started */
};

struct spawn {
    const char *role, *argument;
    const char *log;  /* the file for its stdout and stderr */
    int channel;      /* or 0 */
    bool leads_group; /* of processes */
    const char *more_env[SPAWN_ENV_MAX];
    struct surroundings surroundings;
};

/* The child dies with the calling thread. Gives -1 if this machine allows no container. */
pid_t spawn(const struct spawn *request);
/* In the child, first of all: applies the limit and the filter. */
void spawn_settle(const struct surroundings *surroundings);

#endif
