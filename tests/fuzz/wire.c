/* Damaged and misplaced messages, to the library as a holder or as an owner. */
#include "wire.h"

#include "fake_owner.h"

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc;
    (void)argv;
    fuzz_start();
    fake_start();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct input input = {data, size};
    (input_byte(&input) % 2 ? fuzz_owner : fuzz_holder)(&input);
    fuzz_require_few_fds();
    return 0;
}
