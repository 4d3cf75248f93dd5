/* The library's file descriptors. Each is registered, so that a forked child can close them all,
 * and none that is kept lies among the FD_SPARE highest numbers, which are left to the program. */
#ifndef IPCCACHE_BASE_FD_H
#define IPCCACHE_BASE_FD_H

#include "base/fork.h"

#include <ipccache.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>

enum {
    FD_SPARE = 64,
    FD_COPIES_MAX = 256
};

/* FD_NEW(call) makes a call that returns a new close-on-exec fd and does not block, and registers
 * the result with no fork in between. Gives -1 and errno; EMFILE for a spare number. */
#define FD_NEW(call) (fd_begin(FORK_BRIEF), fd_end(call))
/* The same for an fd that must not be lost: it is kept even if it is spare or unregistered. */
#define FD_KEEP(call) (fd_begin(FORK_BRIEF), fd_end_keeping(call))
/* The same two for a call into a driver, which may block. Only a fork waits for it. */
#define FD_NEW_FROM_DRIVER(call) (fd_begin(FORK_SLOW), fd_end(call))
#define FD_KEEP_FROM_DRIVER(call) (fd_begin(FORK_SLOW), fd_end_keeping(call))
/* Their two halves. No thread forks between them. */
void fd_begin(enum fork_section section);
int fd_end_keeping(int fd);
int fd_end(int fd);
/* Between fd_begin() and fd_end(), for a call that gives several. Closes fd if it fails. */
bool fd_register(int fd);
/* A registered copy of another process's fd, by pidfd_getfd. Gives -1 and errno. */
int fd_take(int pid, int fd);
/* Closes an fd, registered or not; ignores -1. Keeps errno. */
void fd_close(int fd);
/* fstat() of a number that may be closed or someone else's by now. That is harmless, but through
 * the C library it would be reported as a race in a program that runs under ThreadSanitizer. */
bool fd_examine(int fd, struct stat *buffer);
/* The fds of one file that would survive an exec. */
struct fd_copies {
    int end; /* the numbers below this were looked at */
    size_t count;
    int fds[FD_COPIES_MAX];
};
/* Around a driver call that copies `original`, which may be -1, and does not say where to. Other
 * threads may open and close fds meanwhile. */
void fd_list_copies(int original, struct fd_copies *copies);
void fd_close_new_copy_on_exec(int original, const struct fd_copies *before);
/* How many more fds the library may have, counting no further than `wanted`. */
int fd_room(int wanted);
/* True, for good, once the program has closed our fds, as closefrom() does. Their numbers
 * may be its own files' by now, so nothing must be written to them, and none closed. Sets errno. */
bool fd_are_lost(void);
ipccache_status_t fd_lost_error(void);
/* Whether a file may be this large. Past RLIMIT_FSIZE the kernel would kill the process. */
bool fd_size_allowed(size_t size);

#endif
