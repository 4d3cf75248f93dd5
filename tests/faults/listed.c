/* The scenario in which `ipccache ps` asks the failing process for its listing. */
#include "round.h"

#include <string.h>

void play_listed(struct peer *partner, enum memory_kind kind)
{
    struct shared buffer = share_kind(partner, BUFFER_SIZE, kind);
    ipccache_ref_t ref;
    attempt(ipc_handle_acquire(&ref, &buffer.desc, 0));
    /* A fault may cost the answer or its listing, but not the next ones. */
    eventually(!strstr(ps_output_within("100ms"), "silent"));
    fault_disarm();
    expect_text(ps_output(), "4 MiB");
    expect(!strstr(ps_output(), "sent only sums"));
    expect_ok(ipc_handle_release(&ref));
    share_free(partner, &buffer);
    expect_ok(ipccache_trim());
}
