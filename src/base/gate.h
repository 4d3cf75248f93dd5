/* The gate round every driver call. Exit closes it, since the vendor's runtime may be gone after
 * that, and waits for the calls that are inside. */
#ifndef IPCCACHE_BASE_GATE_H
#define IPCCACHE_BASE_GATE_H

#include <ipccache.h>
#include <stdbool.h>

/* The value of `call`, made inside the gate; or of `if_closed`. Gates nest. */
#define GATED_OR(call, if_closed)                                                                  \
    __extension__({                                                                                \
        bool gate_entered = gate_enter();                                                          \
        __typeof__(call) gate_result = gate_entered ? (call) : (if_closed);                        \
        if (gate_entered)                                                                          \
            gate_leave();                                                                          \
        gate_result;                                                                               \
    })
/* For a call that gives a status, and for one that gives nothing. */
#define GATED(call) GATED_OR(call, gate_closed_error())
#define GATED_VOID(call) (gate_enter() ? ((call), gate_leave()) : (void)0)

/* For the macros. A loop of driver calls inside the gate also ends at process_exiting. */
bool gate_enter(void);
void gate_leave(void);
ipccache_status_t gate_closed_error(void);
/* Whether this thread is in one of our driver calls, as it is when a hook on that calls us. */
bool gate_is_inside(void);
/* For a callback of the program: exit waits for it as for a driver call, but it is none. */
#define GATED_CALLBACK(call) GATED_VOID((gate_step_out(), (call), gate_step_in()))
void gate_step_out(void);
void gate_step_in(void);

/* Exit's three steps. Closing lets no more calls in, and gives those inside a second to finish. */
void gate_close(void);
/* Waits until `patience` has been spent since the closing. False if calls are still inside. */
bool gate_drain(uint64_t patience);
/* Says that exit has stopped waiting. */
void gate_abandon(void);

/* Marks the calling thread as one of the library's that gate_halt_if_outlived() may stop. */
void gate_allow_halt(void);
/* After a driver call that can take long, with no lock held. In a marked thread it never returns
 * once exit has stopped waiting, since the next step could use a runtime that has shut down. */
void gate_halt_if_outlived(void);

#endif
