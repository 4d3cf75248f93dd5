/* Chooses the one call that fails in this process.
 *
 * A call is known by its stack and by how often that stack has come before, so the library's own
 * threads need no fixed order. The rounds of a test share a ledger of the calls that have had their
 * turn, and each round fails the first call that is not in it. */
#ifndef FAULTS_FAULT_H
#define FAULTS_FAULT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    LEDGER_SLOTS = 1 << 16,
    FAULT_NAME_SIZE = 64
};

/* The vendors say that something does not exist by failing a query, so the library may take a fault
 * for that answer. The call's error then names the wrong cause, and all else must hold. */
enum denial {
    DENIES_NOTHING,
    DENIES_OBJECT, /* an allocation or a context */
    DENIES_RUNTIME
};

struct fault {
    char function[FAULT_NAME_SIZE];
    int code;
    enum denial denial;
    int strikes; /* how many calls have failed */
};

struct ledger {
    uint64_t stride, seed; /* one call in `stride` gets a turn, and the seed says which */
    struct fault last;     /* no name if the last round failed nothing */
    uint64_t had_turn[LEDGER_SLOTS];
};

void fault_arm(struct ledger *ledger);
void fault_disarm(void);
/* NULL until a call has been made to fail. */
const struct fault *fault_struck(void);

/* For a stand-in. Each call has two turns: it fails once with the first code; and it fails with the
 * second, as do the function's next few calls, which defeats a retry. */
struct fallible {
    const char *function;
    int codes[2];
    enum denial denial;
};
bool fault_strikes(const struct fallible *call, int *code);

#endif
