/* Seccomp filters, for the calling thread and what it starts afterwards. */
#ifndef CONFORMANCE_FILTER_H
#define CONFORMANCE_FILTER_H

#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/syscall.h>

/* Each action is a SECCOMP_RET_* value. Skips the test if this machine allows no filter. */
void filter_calls(const unsigned *calls, size_t count, unsigned action, unsigned action_for_others);

#endif
