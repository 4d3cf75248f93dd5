/* The two sides of the wire fuzzer. Each plays the input's steps, and then requires that the
 * library gives everything back and still works. */
#ifndef FUZZ_WIRE_H
#define FUZZ_WIRE_H

#include "fuzz.h"

enum {
    MOST_STEPS = 24
};

void fuzz_holder(struct input *input);
void fuzz_owner(struct input *input);

#endif
