/* The fork handlers keep off the heap, whose lock another thread may have taken into the child. */
#include "scratch.h"
#include "unit.h"

#include <dlfcn.h>
#include <ipccache.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);
void __libc_free(void *old);

static _Thread_local volatile int heap_calls;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved
void *malloc(size_t size)
{
    heap_calls++;
    return __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
    heap_calls++;
    return __libc_calloc(count, size);
}

void *realloc(void *old, size_t size)
{
    heap_calls++;
    return __libc_realloc(old, size);
}

void free(void *old)
{
    heap_calls++;
    __libc_free(old);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

static void *fork_and_count(void *status)
{
    heap_calls = 0;
    pid_t child = fork();
    if (child == 0)
        _exit(heap_calls > 0);
    if (child > 0)
        (void)waitpid(child, status, 0);
    return NULL;
}

#define IN(library, name) ((__typeof__(&(name)))dlsym(library, #name))

static void test_a_fork_makes_no_heap_call(void **state)
{
    (void)state;
    /* Loaded this way, its thread-local block is allocated by each thread's first use. */
    void *library = dlopen(LIBRARY_PATH, RTLD_NOW);
    assert_non_null(library);
    void *ptr;
    ipccache_desc_t desc;
    heap_calls = 0;
    assert_int_equal(IN(library, ipccache_host_alloc)(&ptr, 1), IPCCACHE_SUCCESS);
    assert_int_equal(IN(library, ipc_handle_export)(&desc, ptr, 1), IPCCACHE_SUCCESS);
    assert_true(heap_calls > 0);

    int of_user = -1;
    int of_stranger = -1;
    pthread_t stranger;
    fork_and_count(&of_user);
    assert_int_equal(pthread_create(&stranger, NULL, fork_and_count, &of_stranger), 0);
    assert_int_equal(pthread_join(stranger, NULL), 0);
    assert_int_equal(of_user, 0);
    assert_int_equal(of_stranger, 0);
    assert_int_equal(IN(library, ipccache_host_free)(ptr), IPCCACHE_SUCCESS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_fork_makes_no_heap_call),
    };
    return cmocka_run_group_tests(tests, scratch_make, scratch_remove);
}
