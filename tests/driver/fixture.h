/* What every test starts with: a fresh primary context, two streams, kernels, and helpers. */
#ifndef DRIVER_FIXTURE_H
#define DRIVER_FIXTURE_H

#include "control.h"
#include "owner.h"

#include <dlfcn.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>

#include <cmocka.h>

#define OK(call) assert_int_equal(call, CU_OK)
#define FACT(test) cmocka_unit_test_setup_teardown(test, fixture_setup, fixture_teardown)
#define DOUBLE(function) DOUBLE_FIND(fixture.library, function)
/* Polls, and fails the test only after a long time. */
#define EVENTUALLY(condition)                                                                      \
    for (int polls = 0; !(condition); polls++) {                                                   \
        assert_true(polls < 20000);                                                                \
        pause_ms(1);                                                                               \
    }

enum {
    MIB = 1 << 20,
    CHUNK = 2 * MIB,
    LARGE = 512 * MIB, /* stands out in a real device's free memory */
    CAPTURE_GLOBAL = 0,
    CAPTURE_RELAXED = 2,
};

extern struct fixture {
    void *library;
    const char *gdr_path; /* set if and only if the driver is the double */
    cu_context context;
    cu_stream stream, other_stream; /* neither waits for the default stream */
    void *module;
    cu_ptr gate;    /* a word of pinned memory, for wait_flag */
    cu_ptr scratch; /* CHUNK bytes of device memory */
} fixture;

int fixture_setup(void **state);
int fixture_teardown(void **state);
void pause_ms(long milliseconds);

struct owner *start_owner(int pretend_pid);
/* The reply. The action must succeed. */
struct owner_message owner_alloc(struct owner *owner, enum owner_action action, size_t size,
                                 int byte);
void owner_free(struct owner *owner, enum owner_action action, cu_ptr ptr);

cu_ptr open_handle(cu_handle handle);
int open_result(cu_handle handle);
int first_byte(cu_ptr ptr);
uint64_t attribute(int which, cu_ptr ptr);
size_t free_bytes(void);
/* Whether about LARGE bytes have come back since free_bytes() gave `before`. */
bool came_back(size_t before);

int launch(const char *kernel, cu_stream stream, void **arguments);
/* Keeps fixture.stream busy until the gate opens. */
void block_stream(void);
void open_gate(void);

/* A driver call on a thread of its own. */
struct job {
    pthread_t thread;
    cu_context context;
    int (*call)(void *argument);
    void *argument;
    int result;
    atomic_bool begun, done;
    bool joined;
};
struct job *job_start(cu_context context, int (*call)(void *argument), void *argument);
/* Gives it time to finish, and checks that it has not. */
void job_expect_waiting(struct job *job);
int job_result(struct job *job);

int run_legacy_facts(void);
int run_closing_facts(void);
int run_capture_facts(void);
int run_counter_facts(void);
int run_vmm_facts(void);
int run_control_tests(void);
int run_gdr_tests(void);

#endif
