/* Linux's private expedited membarrier, for which libc has no wrapper. */
#include "base/membarrier.h"

#include <errno.h>
#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool membarrier_call(int command)
{
    int saved = errno;
    bool done = syscall(SYS_membarrier, command, 0, 0) == 0;
    errno = saved;
    return done;
}

bool membarrier_register(void)
{
    return membarrier_call(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
}

bool membarrier_all(void)
{
    return membarrier_call(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
}

/* Once a process has a second thread, its first registration takes milliseconds. */
__attribute__((constructor)) static void membarrier_register_at_load(void)
{
    (void)membarrier_register();
}
