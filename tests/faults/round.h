/* One round: a scenario in a fresh process, in which one of the library's calls fails. */
#ifndef FAULTS_ROUND_H
#define FAULTS_ROUND_H

#include "fault.h"
#include "harness/test.h"

enum {
    BUFFER_SIZE = 2 * VMM_CHUNK /* VMM memory has two chunks */
};

typedef void scenario(struct peer *partner, enum memory_kind kind);
scenario play_fences, play_foreign, play_holder, play_listed, play_listener, play_owner;
/* Plays it, and then checks that nothing is left. */
void round_play(struct ledger *ledger, scenario *play, enum memory_kind kind);

/* What a call gave, in this process or in the partner. */
struct outcome {
    ipccache_status_t status;
    int code;
    char text[ERROR_SIZE];
};
struct outcome outcome_of(ipccache_status_t status);
/* False for a success. A failure must come after the fault, and name it. The
 * fault then ends, so that the next call has to work. */
bool round_forgives(const char *where, struct outcome outcome);
#define attempt(call) while (round_forgives(HERE, outcome_of(call)))

/* Whether the library has warned that it goes on without tracking. */
bool round_is_untracked(void);
bool round_denies(enum denial denial);

/* These fill in buffer->ptr from its kind and seed, and free it. */
peer_fn buffer_alloc, buffer_free;
struct shared buffer_plan(enum memory_kind kind);
bool buffer_has_handle(const struct shared *buffer);
/* Plain memory does only with FAULTS_XPMEM, and if no fault has made XPMEM look absent. */
bool buffer_maps(const struct shared *buffer);
/* Reads its end with ipccache_read, and checks that. */
ipccache_status_t buffer_read(const struct shared *buffer);

#endif
