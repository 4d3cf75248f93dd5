/* The real loader named on the command line loads, has what we need, and reports no device. */
#include "backend/backend.h"
#include "backend/ze/api.h"
#include "tools/backend/tools.h"
#include "tools/backend/ze.h"

#include <dlfcn.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static const char *path;

static void assert_no_backend(ipccache_status_t status, const char *cause)
{
    assert_int_equal(status, IPCCACHE_ERR_NO_BACKEND);
    if (!strstr(ipccache_last_error(), cause))
        fail_msg("\"%s\" does not mention %s", ipccache_last_error(), cause);
}

static void test_the_library_does_not_load_the_loader(void **state)
{
    const struct backend *backend;
    assert_no_backend(backend_get(IPCCACHE_BACKEND_ZE, &backend), "not loaded");
    assert_no_backend(ipccache_ze_add_context(state, (void *[]){state}, 1, NULL), "not loaded");
    assert_null(dlopen(ZE_SONAME, RTLD_LAZY | RTLD_NOLOAD));
}

static void test_every_function_resolves(void **state)
{
    (void)state;
    void *loader = dlopen(path, RTLD_NOW);
    assert_non_null(loader);
    const struct backend *backend;
    assert_no_backend(backend_get(IPCCACHE_BACKEND_ZE, &backend), "ipccache_ze_add_context");
#define BOUND(name, ...) assert_int_equal((uintptr_t)ze_api.name, (uintptr_t)dlsym(loader, #name));
#define PRESENT(name, ...) assert_non_null(dlsym(loader, #name));
    ZE_COMMON_FUNCTIONS(PRESENT)
    ZE_LIBRARY_FUNCTIONS(PRESENT)
    ZE_TOOLS_FUNCTIONS(PRESENT)
    ZE_COMMON_FUNCTIONS(BOUND) ZE_LIBRARY_FUNCTIONS(BOUND) ZE_OPTIONAL_FUNCTIONS(BOUND)
}

static void test_no_device_is_reported_and_host_memory_works(void **state)
{
    (void)state;
    char why[256];
    if (backend_tools(IPCCACHE_BACKEND_ZE)->start(why, sizeof(why)) > 0)
        skip();
    assert_ptr_equal(ze_tools_runtime.loader, dlopen(path, RTLD_LAZY | RTLD_NOLOAD));
    assert_non_null(strstr(why, "no device"));
    assert_null(backend_gpu());
    ipccache_memory_info_t info;
    assert_int_equal(ipccache_query(&info, sizeof(info), why, sizeof(why)), IPCCACHE_SUCCESS);
    assert_int_equal(info.kind, IPCCACHE_KIND_PLAIN);
    assert_int_equal(ipccache_ze_remove_context(why), IPCCACHE_ERR_INVALID);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_library_does_not_load_the_loader),
        cmocka_unit_test(test_every_function_resolves),
        cmocka_unit_test(test_no_device_is_reported_and_host_memory_works),
    };
    path = argv[argc - 1];
    return cmocka_run_group_tests(tests, NULL, NULL);
}
