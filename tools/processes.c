/* The processes that share this one's IPCCACHE_DIR. */
#include "tools/processes.h"

#include "base/settings.h"
#include "tools/measure/system.h"
#include "tools/text.h"

#include <stdlib.h>

static int by_pid(const void *left, const void *right)
{
    return ((const struct survey_entry *)left)->pid - ((const struct survey_entry *)right)->pid;
}

struct processes processes_ask(unsigned timeout_ms, int trim_pid, uint32_t flags)
{
    struct processes all;
    settings_dir(all.dir);
    system_raise_file_limit(); /* It takes a socket for each. */
    must_inside(survey_run((int)timeout_ms, trim_pid, flags, &all.entries, &all.count));
    qsort(all.entries, all.count, sizeof(*all.entries), by_pid);
    return all;
}

void processes_free(struct processes *all)
{
    for (size_t i = 0; i < all->count; i++)
        free(all->entries[i].listing.bytes);
    free(all->entries);
}
