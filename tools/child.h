/* A child process that runs functions of this program on request. The command, the benchmarks and
 * the tests all drive their other processes with it. It needs only the C library. */
#ifndef IPCCACHE_TOOLS_CHILD_H
#define IPCCACHE_TOOLS_CHILD_H

#include <stdbool.h>
#include <sys/types.h>

struct child {
    pid_t pid;
    int channel; /* a stream socket, on whose other end the child runs child_serve() */
    void *arg;   /* of the call under way */
    size_t size;
    int fd; /* what the last call gave to child_return_fd(), now the caller's to close; else -1 */
};

/* Works on a copy of the caller's bytes, which is then copied back. */
typedef void child_fn(void *arg);

/* A GPU runtime does not survive a fork, so call this before starting one. The child is killed when
 * the calling thread ends. A failure is fatal. */
struct child *child_start(void);
/* The same, but the child executes this program anew with the "NAME=value" in its environment. Its
 * argument is CHILD_ARGUMENT, for which main() must call child_serve(STDIN_FILENO). */
struct child *child_start_anew(char *variable);
#define CHILD_ARGUMENT "--child"

/* A call in two steps, between which *arg must stay valid. False if the child has ended. */
bool child_begin(struct child *child, child_fn *function, void *arg, size_t size);
bool child_finish(struct child *child);
/* Both steps. It is fatal if the child has ended. */
void child_call(struct child *child, child_fn *function, void *arg, size_t size);

/* Has the child exit, waits for that and frees it. Any status but 0 is fatal. */
void child_stop(struct child *child);
/* Kills the child, waits for its end and frees it. */
void child_kill(struct child *child);

/* In the child: answers calls until the parent shuts the channel down. */
void child_serve(int channel);
/* In a called function: passes the fd to the parent with the answer, and then closes it. */
void child_return_fd(int fd);

#endif
