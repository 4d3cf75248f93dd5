/* The exported symbols, and cuGetProcAddress, which gives the same addresses. Each is a stub that
 * UCX can patch, as it can the driver's functions. */
#include "compat/preload/stub.h"
#include "driver.h"

#include <string.h>

#define STUB(name, suffix, since, parameters)                                                      \
    PATCHABLE_STUB(#name #suffix, "", HIDDEN_SYMBOL(name, suffix))                                 \
    DOUBLE_EXPORT void stub_##name##suffix(void) __asm__(#name #suffix);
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
