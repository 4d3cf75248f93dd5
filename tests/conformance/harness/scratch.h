/* A test's own directory: IPCCACHE_DIR, the double's machine, and each process's output. */
#ifndef CONFORMANCE_SCRATCH_H
#define CONFORMANCE_SCRATCH_H

#include <stddef.h>

#define SCRATCH_VARIABLE "CONFORMANCE_SCRATCH"

struct path {
    char text[512];
};

__attribute__((format(printf, 1, 2))) struct path path_of(const char *format, ...);
struct path scratch_path(const char *name);
/* The test's own process is 0, and its peers count from 1. */
struct path scratch_log(unsigned process);
/* A file's text, or "" if there is none. Valid until the next call; for one thread. */
const char *scratch_read(const char *path);
/* How many files lie under a directory, at any depth. For one thread. */
size_t scratch_count_files(const char *directory);
void scratch_remove(const char *directory);

#endif
