/* A thread that plays another process in the fuzzer's own directory. It exports one allocation, and
 * answers truly unless it has been told to damage an answer. */
#ifndef FUZZ_FAKE_OWNER_H
#define FUZZ_FAKE_OWNER_H

#include "backend/range.h"
#include "fuzz.h"
#include "ipc/descriptor.h"

/* Of IPCCACHE_KIND_HOST and IPCCACHE_KIND_PLAIN. Their bytes are those of fuzz_fill(). */
struct fake_exports {
    struct descriptor host, plain;
};

void fake_start(void);
/* Ends the previous exports, and makes new ones. */
void fake_export(struct fake_exports *exports);
void fake_end_exports(void);
/* Rewrites the link that leads from the native handle to the export. */
void fake_damage_link(struct input *input);
void fake_damage_next_answer(struct input *input);
/* From now on a FETCH is for this range, and the library's own code answers it. The damage is to
 * the question and to the answer, and goes on to the next of each. Gives the owner's identity. */
uint64_t fake_serve_chunks(const struct backend_range *range);
/* Sends a damaged WIRE_ENDED, WIRE_COMMAND or WIRE_RING for the last attachment, if there is one.
 */
void fake_tell(struct input *input);
/* Closes every connection, as its death would, and undoes the damage to its answer. */
void fake_hang_up(void);

#endif
