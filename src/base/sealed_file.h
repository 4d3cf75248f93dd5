/* Shared memory whose fd is passed to other processes. */
#ifndef IPCCACHE_BASE_SEALED_FILE_H
#define IPCCACHE_BASE_SEALED_FILE_H

#include <stddef.h>

/* A registered memfd of zeros. Its size is sealed, so that no process can make another fault by
 * shrinking it, and write() to it fails. Gives -1 and errno. Check fd_size_allowed() first. */
int sealed_file_create(const char *name, size_t size);

#endif
