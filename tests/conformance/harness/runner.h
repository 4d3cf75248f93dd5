/* Runs tests as cmocka tests, each in processes of its own and several at a time. */
#ifndef CONFORMANCE_RUNNER_H
#define CONFORMANCE_RUNNER_H

#include "harness/test.h"

struct run_options {
    unsigned jobs;  /* 0: chosen by the number of cores */
    bool on_double; /* anything but a double is a failure, and so is no device */
    bool verbose;   /* print each test's time and output */
};

/* Gives the program's exit status. */
int runner_run(struct test *tests, const struct run_options *chosen);

#endif
