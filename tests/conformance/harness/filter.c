/* Builds a filter that compares the call's number with each of a list. */
#include "harness/filter.h"

#include "harness/expect.h"

#include <linux/filter.h>
#include <sys/prctl.h>

enum {
    MOST_CALLS = 16
};

void filter_calls(const unsigned *calls, size_t count, unsigned action, unsigned action_for_others)
{
    struct sock_filter steps[2 * MOST_CALLS + 2] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr))};
    struct sock_fprog program = {.len = 1, .filter = steps};
    expect(count <= MOST_CALLS);
    for (size_t i = 0; i < count; i++) {
        steps[program.len++] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ, calls[i], 0, 1);
        steps[program.len++] = (struct sock_filter)BPF_STMT(BPF_RET, action);
    }
    steps[program.len++] = (struct sock_filter)BPF_STMT(BPF_RET, action_for_others);
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program, 0, 0) != 0)
        skip_test("this machine allows no seccomp filter");
}
