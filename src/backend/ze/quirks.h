/* What a driver does with freed memory, and with the fds of its handles. Its version would not
 * tell: some of this also depends on the GPU and on the environment. */
#ifndef IPCCACHE_BACKEND_ZE_QUIRKS_H
#define IPCCACHE_BACKEND_ZE_QUIRKS_H

#include "backend/ze/handle.h"
#include "backend/ze/reuse.h"
#include "base/fd.h"

#include <sys/stat.h>

struct ze_quirks {
    enum ze_format format;
    bool fd_per_get; /* each get makes an fd that is the caller's; else the driver owns one */
    struct ze_reuse reuse;
    const char *remedy; /* why memory of this driver cannot be shared; else NULL */
};

/* Finds out on a scratch allocation. */
ipccache_status_t ze_quirks_learn(ze_context_handle_t context, ze_device_handle_t device,
                                  struct ze_quirks *quirks);

/* Whether fd is open, and still the buffer that was examined. */
static inline bool ze_fd_is(int fd, const struct stat *buffer)
{
    struct stat now = {0};
    return fd_examine(fd, &now) && now.st_dev == buffer->st_dev && now.st_ino == buffer->st_ino;
}

#endif
