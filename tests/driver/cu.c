/* The CUDA driver's functions for tests. */
#include "driver/cu.h"

#include "backend/symbols.h"

struct cu_functions cu;

const char *cu_bind(void *library)
{
#define SYMBOL(name, suffix, ...) {#name #suffix, offsetof(struct cu_functions, name), false},
    static const struct loader_symbol symbols[] = {CU_FUNCTIONS(SYMBOL)};
    return symbols_bind(dlsym, library, symbols, sizeof(symbols) / sizeof(*symbols), &cu);
}
