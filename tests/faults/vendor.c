/* The stand-ins for the vendors' functions. The library binds them all by dlsym, so this sees every
 * one, and none of the calls that the test itself makes. */
#include "fault.h"
#include "harness/expect.h"
#include "harness/kit.h"

#include <dlfcn.h>
#include <errno.h>
#include <fnmatch.h>
#include <string.h>

/* Out of memory, and an unknown error where the vendor has one. */
static const struct {
    const char *pattern;
    int codes[2];
} families[] = {
    {"@(cu|hip)*", {2, 999}}, {"hsa_*", {0x1008, 0x1008}}, {"ze*", {0x70000002, 0x7ffffffe}},
    {"gdr_open", {0, 0}},     {"gdr_*", {ENOMEM, EIO}},    {"xpmem_*", {ENOMEM, EIO}},
};

/* Nobody could make up for one of these that did nothing, so they take effect and then fail. */
static const char undoing[] = "*@(Close|Destroy|Free|Put|[Rr]elease|Unmap|unmap|unpin|close|free|"
                              "detach|remove|ExchangeStreamCaptureMode)*";
static const char about_objects[] =
    "@(cuPointerGetAttribute|cuCtxGetId|hipDrvPointerGetAttributes|"
    "hsa_amd_pointer_info|zeMemGetAllocProperties|zeMemGetAddressRange)";
static const char about_runtime[] = "@(cuDeviceGetCount|hipGetDeviceCount|hipRuntimeGetVersion|hsa_"
                                    "system_get_info|hsa_iterate_agents)";
/* What the first three return is not their own status, and a pop fails only with nothing to pop. */
static const char infallible[] =
    "@(hip@(GetErrorName|GetLastError|PeekAtLastError)|cuCtxPopCurrent*)";
/* The real ROCr answers the first two from memory, and a failure tells the library that it is an
 * old release or in a forked child. Without libdrm, memory is reported as leaked for good. */
static const char infallible_in_rocr[] = "@(hsa_@(system|agent)_get_info|amdgpu_*)";

/* No vendor function takes a floating-point number, or more than fits in these words, so on x86-64
 * and AArch64 this passes on any of them, a handle by value included. */
#define WORDS(type)                                                                                \
    type a, type b, type c, type d, type e, type f, type g, type h, type i, type j, type k,        \
        type l, type m, type n
typedef long any_function(WORDS(long));

enum {
    MOST_FUNCTIONS = 128
};
static struct bound {
    struct fallible call;
    any_function *real;
    bool undoes;
} bound[MOST_FUNCTIONS];

static long call(const struct bound *function, WORDS(long))
{
    int code;
    bool fails = fault_strikes(&function->call, &code);
    long result = fails && !function->undoes ? 0 : function->real(WORDS());
    if (fails && strncmp(function->call.function, "xpmem_", strlen("xpmem_")) == 0) {
        errno = code;
        return -1;
    }
    return fails ? code : result;
}

// clang-format off
#define EIGHT(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
#define SIXTY_FOUR(X, n) EIGHT(X, n##0) EIGHT(X, n##1) EIGHT(X, n##2) EIGHT(X, n##3) \
                         EIGHT(X, n##4) EIGHT(X, n##5) EIGHT(X, n##6) EIGHT(X, n##7)
#define EACH_OCTAL(X) SIXTY_FOUR(X, 00) SIXTY_FOUR(X, 01)
#define DEFINE(at) static long stand_in_##at(WORDS(long)) { return call(&bound[at], WORDS()); }
#define LIST(at) stand_in_##at,
EACH_OCTAL(DEFINE)
static any_function *const stand_ins[MOST_FUNCTIONS] = {EACH_OCTAL(LIST)};
// clang-format on

static bool matches(const char *pattern, const char *name)
{
    return fnmatch(pattern, name, FNM_EXTMATCH) == 0;
}

/* The library's names are static, so they can be kept. */
void *faulty_dlsym(void *library, const char *name)
{
    static atomic_size_t count;
    any_function *real = (any_function *)dlsym(library, name);
    if (!real || matches(infallible, name) ||
        (kit->backend == IPCCACHE_BACKEND_HSA && matches(infallible_in_rocr, name)))
        return (void *)real;
    size_t family = 0;
    while (!matches(families[family].pattern, name))
        expect(++family < COUNT_OF(families));
    size_t at = count++;
    expect(at < MOST_FUNCTIONS);
    const int *codes = families[family].codes;
    enum denial denial = matches(about_objects, name)   ? DENIES_OBJECT
                         : matches(about_runtime, name) ? DENIES_RUNTIME
                                                        : DENIES_NOTHING;
    bound[at] = (struct bound){{name, {codes[0], codes[1]}, denial}, real, matches(undoing, name)};
    return (void *)stand_ins[at];
}
