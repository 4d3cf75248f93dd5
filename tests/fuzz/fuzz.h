/* What the fuzzers share: reading the input, checking a result, and a directory of their own. */
#ifndef FUZZ_H
#define FUZZ_H

#include "ipc/dir.h"

#include <limits.h>

enum {
    FUZZ_MEMORY_SIZE = 8192,
    FUZZ_PATIENCE_MS = 30000
};

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Past its end, an input reads as zeros. */
struct input {
    const uint8_t *data;
    size_t size;
};
unsigned input_byte(struct input *input);
/* Changes some runs of bytes by XOR. So an input of zeros leaves valid bytes valid, random keys and
 * all, and the fuzzer starts from the inside of every check. */
void input_damage(struct input *input, void *bytes, size_t size);
/* Mostly `usual`; else any size up to `most`. */
size_t input_size(struct input *input, size_t usual, size_t most);

_Noreturn void fuzz_fail(const char *file, int line, const char *condition);
#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
#define REQUIRE_OK(call) REQUIRE((call) == IPCCACHE_SUCCESS)
/* Requires a known status, and for a failure one printable line. True for success. */
bool fuzz_succeeded(ipccache_status_t status);
/* Has every level of the log formatted, and checked in the same way. */
void fuzz_check_log(void);

/* Makes an IPCCACHE_DIR that goes at exit, and rules out every GPU runtime. */
void fuzz_start(void);
void fuzz_path(char path[PATH_MAX], uint64_t id, enum dir_file file);
/* Waits until the process has no more fds open than a few connections explain. */
void fuzz_require_few_fds(void);

void fuzz_fill(unsigned char memory[FUZZ_MEMORY_SIZE]);
static inline unsigned char fuzz_byte_at(size_t offset)
{
    return (unsigned char)(offset % 251);
}

#endif
