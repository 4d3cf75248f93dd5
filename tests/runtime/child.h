/* Runs a function in a forked child, and fails the test unless it returns. */
#ifndef RUNTIME_CHILD_H
#define RUNTIME_CHILD_H

#include "harness/test.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* AddressSanitizer's allocator would reach the child locked if another thread were in it. */
static inline void before_fork(void)
{
    eventually(library_is_at_rest());
}

static inline void in_child(void (*run)(void))
{
    before_fork();
    pid_t child = fork();
    expect(child >= 0);
    if (child == 0) {
        expect_zero(prctl(PR_SET_PDEATHSIG, SIGKILL));
        run();
        _exit(0);
    }
    int status = -1;
    eventually(waitpid(child, &status, WNOHANG) == child);
    expect_zero(status);
}

/* Takes the fd registry's, the host allocator's and the settings' locks, and looks for vendors. It
 * starts no thread. */
static inline void use_the_library(void)
{
    void *ptr;
    char bytes[8] = "copied";
    expect_ok(ipccache_configure("MIN_SIZE", "1"));
    expect_ok(ipccache_host_alloc(&ptr, sizeof(bytes)));
    expect_ok(ipccache_copy(ptr, bytes, sizeof(bytes), IPCCACHE_SYNC));
    expect_text(ptr, "copied");
    expect_ok(ipccache_host_free(ptr));
}

#endif
