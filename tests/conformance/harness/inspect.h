/* What the library and the kernel say about this process. */
#ifndef CONFORMANCE_INSPECT_H
#define CONFORMANCE_INSPECT_H

#include <ipccache.h>
#include <stdbool.h>

ipccache_stats_t stats(void);
/* Open fds whose target in /proc contains `part`. */
unsigned count_fds(const char *part);
/* The library's fds for host memory and for files in IPCCACHE_DIR. */
unsigned count_library_fds(void);
/* Lines of /proc/self/maps that contain `part`. */
unsigned count_maps(const char *part);
unsigned count_occurrences(const char *text, const char *part);

/* What `ipccache ps` prints for the test's processes. Valid until the next call. */
const char *ps_output(void);
const char *ps_output_within(const char *timeout);

/* The library's threads. */
struct thread_census {
    unsigned count;
    unsigned closing; /* these linger for a while after their last close */
    unsigned opening; /* for a try_acquire */
    unsigned polling; /* once started, it stays */
    unsigned asleep;
    unsigned long wakes; /* context switches so far */
};
struct thread_census library_threads(void);
/* Whether they are all asleep. */
bool library_is_at_rest(void);

#endif
