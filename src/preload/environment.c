/* The vendors' settings that the cache needs in order to do no harm. The user's own value wins. */
#include <stdlib.h>

/* By default, a thread that waits for a stream in HIP 7.2 holds up launches into it, and our
 * closing thread is one that the program does not know of. Earlier releases have no such variable.
 */
__attribute__((constructor)) static void set_defaults(void)
{
    (void)setenv("DEBUG_CLR_BATCH_CPU_SYNC_SIZE", "0", 0);
}
