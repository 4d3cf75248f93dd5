/* A real libamdhip64, named by the argument, has what we need; with no card we say so cleanly. */
#include "backend/backend.h"
#include "doubles/hip/api.h"
#include "tools/backend/tools.h"

#include <dlfcn.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

static void *library;
static int major;

static void expect_symbol(const char *name)
{
    if (!dlsym(library, name))
        fail_msg("%s is missing", name);
}

static void every_symbol_resolves(void **state)
{
    (void)state;
#define EXPECT_SYMBOL(name, parameters) expect_symbol(#name);
    HIP_FUNCTIONS(EXPECT_SYMBOL)
    HIP_TOOL_FUNCTIONS(EXPECT_SYMBOL)
    HIP_TEST_FUNCTIONS(EXPECT_SYMBOL)
    ROCR_FUNCTIONS(EXPECT_SYMBOL)
    ROCR_DIRECT_FUNCTIONS(EXPECT_SYMBOL)
    ROCR_TOOL_FUNCTIONS(EXPECT_SYMBOL)
    if (major >= 6) {
        ROCR_DMABUF_FUNCTIONS(EXPECT_SYMBOL)
        ROCR_VMM_FUNCTIONS(EXPECT_SYMBOL)
    }
}

static void expect_no_backend(void)
{
    const struct backend *backend = NULL;
    assert_int_equal(backend_get(IPCCACHE_BACKEND_HIP, &backend), IPCCACHE_ERR_NO_BACKEND);
    assert_non_null(strstr(ipccache_last_error(), "has no device or has not been started"));
}

static void the_back_end_binds_and_finds_it_not_started(void **state)
{
    (void)state;
    expect_no_backend();
}

static void the_version_reads_as_we_count_it(void **state)
{
    (void)state;
    int version = 0;
    assert_int_equal(((int (*)(int *))dlsym(library, "hipRuntimeGetVersion"))(&version), HIP_OK);
    assert_in_range(version, HIP_RELEASE(major, 0), HIP_RELEASE(major + 1, 0) - 1);
}

static void with_no_card_it_says_no_device(void **state)
{
    (void)state;
    if (access("/dev/kfd", F_OK) == 0)
        skip();
    char why[128];
    assert_int_equal(backend_tools(IPCCACHE_BACKEND_HIP)->start(why, sizeof(why)), 0);
    assert_non_null(strstr(why, "finds no device (error 100)"));
    expect_no_backend();

    void *ptr = NULL;
    ipccache_desc_t desc;
    unsigned char handle[IPCCACHE_HANDLE_SIZE];
    memset(handle, 1, sizeof(handle));
    assert_int_equal(ipc_handle_open(&ptr, handle), IPCCACHE_ERR_NO_BACKEND);
    assert_int_equal(ipccache_host_alloc(&ptr, 1), IPCCACHE_SUCCESS);
    assert_int_equal(ipc_handle_export(&desc, ptr, 1), IPCCACHE_SUCCESS);
    assert_int_equal(ipccache_host_free(ptr), IPCCACHE_SUCCESS);
}

int main(int argc, char **argv)
{
    if (argc != 2 || !strrchr(argv[1], '.')) {
        fputs("usage: vendor_abi_hip_library PATH/libamdhip64.so.MAJOR\n", stderr);
        return 2;
    }
    major = (int)strtol(strrchr(argv[1], '.') + 1, NULL, 10);
    library = dlopen(argv[1], RTLD_NOW);
    if (!library) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_symbol_resolves),
        cmocka_unit_test(the_back_end_binds_and_finds_it_not_started),
        cmocka_unit_test(the_version_reads_as_we_count_it),
        cmocka_unit_test(with_no_card_it_says_no_device),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
