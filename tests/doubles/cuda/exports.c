/* The exported symbols, and cuGetProcAddress, which gives the same addresses.
 *
 * UCX hooks a function by writing a jump over its first bytes, after it has copied them elsewhere.
 * It can copy only a few kinds of instruction. The driver's functions begin with those, and a
 * compiler's may not. So each symbol is a stub that sets a scratch register, for more bytes than
 * the longest jump takes, and then goes to the function. */
#include "driver.h"

#include <string.h>

#if defined(__x86_64__)
#define STUB_BODY ".rept 3\n movl $0, %eax\n .endr\n jmp "
#elif defined(__aarch64__)
#define STUB_BODY ".rept 6\n mov x9, #0\n .endr\n b "
#else
#error "The CUDA double has no stubs for this processor."
#endif

/* clang-format off */
#define STUB(name, suffix, since, parameters) \
    __asm__(".pushsection .text\n" \
            ".balign 16\n" \
            ".globl " #name #suffix "\n" \
            ".type " #name #suffix ", %function\n" \
            #name #suffix ":\n" \
            STUB_BODY HIDDEN_SYMBOL(name, suffix) "\n" \
            ".size " #name #suffix ", . - " #name #suffix "\n" \
            ".popsection"); \
    DOUBLE_EXPORT void stub_##name##suffix(void) __asm__(#name #suffix);
/* clang-format on */
CU_FUNCTIONS(STUB)
CU_OTHER_VERSIONS(STUB)

/* The newest version of the function that is no newer than asked for. */
int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                        int *outcome)
{
    enum {
        FOUND,
        NO_SUCH_NAME,
        TOO_NEW
    };
#define ENTRY(name, suffix, since, parameters) {#name, since, (void *)stub_##name##suffix},
    static const struct {
        const char *name;
        int since;
        void *function;
    } table[] = {CU_FUNCTIONS(ENTRY) CU_OTHER_VERSIONS(ENTRY)};
#undef ENTRY
    (void)flags;
    REQUIRE(name && function && version <= DRIVER_VERSION, CU_INVALID_VALUE);
    *function = NULL;
    int newest = -1;
    bool known = false;
    for (size_t i = 0; i < sizeof(table) / sizeof(*table); i++) {
        if (strcmp(table[i].name, name) != 0)
            continue;
        known = true;
        if (table[i].since <= version && table[i].since > newest) {
            newest = table[i].since;
            *function = table[i].function;
        }
    }
    if (outcome)
        *outcome = *function ? FOUND : known ? TOO_NEW : NO_SUCH_NAME;
    return CU_OK;
}

int cuGetProcAddress(const char *name, void **function, int version, uint64_t flags)
{
    TRY(cuGetProcAddress_v2(name, function, version, flags, NULL));
    return *function ? CU_OK : CU_NOT_FOUND;
}
