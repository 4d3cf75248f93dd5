/* Under the preload library, dlsym means what it meant before in a process that has no GPU. */
#include <dlfcn.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cmocka.h>

typedef void *(*dlsym_fn)(void *library, const char *name);

void *neighbour_dlsym(void *library, const char *name);
int hipFree(void *ptr) __attribute__((weak));

static void assert_defined_in(const void *address, const char *file)
{
    Dl_info info = {.dli_fname = "nothing"};
    assert_true(address && dladdr(address, &info));
    if (!strstr(info.dli_fname, file))
        fail_msg("found in %s, not in %s", info.dli_fname, file);
}

static void test_dlsym_is_the_preload_librarys(void **state)
{
    (void)state;
    assert_defined_in(dlsym(RTLD_NEXT, "dlsym"), "libipccache_preload.so");
}

static void test_next_is_counted_from_the_caller(void **state)
{
    (void)state;
    assert_defined_in(dlsym(RTLD_NEXT, "getppid"), "neighbour");
    assert_defined_in(neighbour_dlsym(RTLD_NEXT, "getppid"), "libc.so");
    assert_int_equal(getppid(), -syscall(SYS_getppid));
    assert_null(neighbour_dlsym(RTLD_NEXT, "cuIpcOpenMemHandle_v2"));
}

static void test_default_is_the_callers_scope(void **state)
{
    (void)state;
    void *plugin = dlopen(PLUGIN, RTLD_NOW | RTLD_LOCAL);
    assert_non_null(plugin);
    dlsym_fn from_plugin = (dlsym_fn)dlsym(plugin, "plugin_dlsym");
    assert_ptr_equal(from_plugin(RTLD_DEFAULT, "plugin_dlsym"), from_plugin);
    assert_null(dlsym(RTLD_DEFAULT, "plugin_dlsym"));
    assert_int_equal(dlclose(plugin), 0);
}

static void test_a_probe_finds_no_vendor(void **state)
{
    (void)state;
    void *program = dlopen(NULL, RTLD_NOW);
    assert_null(dlsym(RTLD_DEFAULT, "hipMalloc"));
    assert_non_null(strstr(dlerror(), "hipMalloc"));
    assert_null(dlsym(program, "cuMemAlloc_v2"));
    assert_non_null(strstr(dlerror(), "cuMemAlloc_v2"));
    assert_null(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD));
    assert_int_equal(dlclose(program), 0);
}

static void test_a_function_of_the_same_name_elsewhere_is_left_alone(void **state)
{
    (void)state;
    void *plugin = dlopen(PLUGIN, RTLD_NOW | RTLD_LOCAL);
    assert_defined_in(dlsym(plugin, "cuIpcOpenMemHandle_v2"), PLUGIN);
    assert_null(dlerror());
    assert_int_equal(dlclose(plugin), 0);
}

static void test_a_wrapper_with_no_vendor_says_not_initialized(void **state)
{
    (void)state;
    assert_int_equal(hipFree(NULL), 3);
    assert_null(dlerror());
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_dlsym_is_the_preload_librarys),
        cmocka_unit_test(test_next_is_counted_from_the_caller),
        cmocka_unit_test(test_default_is_the_callers_scope),
        cmocka_unit_test(test_a_probe_finds_no_vendor),
        cmocka_unit_test(test_a_function_of_the_same_name_elsewhere_is_left_alone),
        cmocka_unit_test(test_a_wrapper_with_no_vendor_says_not_initialized),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
