/* Facts about legacy IPC handles and pointer attributes. */
#include "fixture.h"

#include <dirent.h>
#include <string.h>
#include <unistd.h>

static void test_handle_is_all_written_and_the_same_inside_an_allocation(void **state)
{
    (void)state;
    cu_handle of_base;
    cu_handle of_interior;
    memset(&of_base, 0, sizeof(of_base));
    memset(&of_interior, 0xff, sizeof(of_interior));
    OK(cu.cuIpcGetMemHandle(&of_base, fixture.scratch));
    OK(cu.cuIpcGetMemHandle(&of_interior, fixture.scratch + 1001));
    assert_memory_equal(&of_base, &of_interior, sizeof(of_base));
    assert_int_equal(open_result(of_base), CU_INVALID_CONTEXT);
}

static void test_open_counts_and_close_takes_only_its_address(void **state)
{
    (void)state;
    cu_handle handle = owner_alloc(start_owner(0), OWNER_ALLOC, CHUNK, 7).handle;
    cu_ptr ptr = NULL;
    assert_int_equal(cu.cuIpcOpenMemHandle(&ptr, handle, 0), CU_INVALID_VALUE);
    assert_int_equal(open_result((cu_handle){{0}}), CU_INVALID_VALUE);
    ptr = open_handle(handle);
    assert_ptr_equal(open_handle(handle), ptr);
    assert_int_equal(cu.cuIpcCloseMemHandle(ptr + 512), CU_INVALID_VALUE);
    assert_int_equal(cu.cuMemFree(ptr), CU_INVALID_VALUE);
    assert_int_equal(cu.cuMemUnmap(ptr, CHUNK), CU_INVALID_VALUE);
    assert_int_equal(cu.cuMemFreeAsync(ptr, fixture.stream), CU_INVALID_VALUE);
    assert_int_equal(cu.cuIpcGetMemHandle(&(cu_handle){{0}}, ptr), CU_INVALID_VALUE);
    assert_int_equal(attribute(CU_POINTER_IS_LEGACY_IPC_CAPABLE, ptr), 0);
    assert_int_equal(attribute(CU_POINTER_RANGE_SIZE, ptr), CHUNK);

    OK(cu.cuCtxSetCurrent(NULL));
    assert_int_equal(open_result(handle), CU_INVALID_CONTEXT);
    assert_int_equal(cu.cuIpcCloseMemHandle(ptr), CU_INVALID_CONTEXT);
    assert_int_not_equal(attribute(CU_POINTER_BUFFER_ID, ptr), 0);
    OK(cu.cuCtxSetCurrent(fixture.context));

    OK(cu.cuIpcCloseMemHandle(ptr));
    assert_int_equal(first_byte(ptr), 7);
    OK(cu.cuIpcCloseMemHandle(ptr));
    assert_int_equal(attribute(CU_POINTER_BUFFER_ID, ptr), 0);
    assert_int_equal(cu.cuIpcCloseMemHandle(ptr), CU_INVALID_VALUE);
}

static cu_handle with_pid(cu_handle handle, int32_t pid)
{
    memcpy(handle.bytes + 8, &pid, sizeof(pid));
    return handle;
}

static void test_pid_in_a_handle_is_only_compared_with_the_openers(void **state)
{
    (void)state;
    struct owner *owner = start_owner(0);
    cu_handle handle = owner_alloc(owner, OWNER_ALLOC, CHUNK, 7).handle;
    cu_handle expected = with_pid(handle, owner->pid);
    assert_memory_equal(&handle, &expected, sizeof(handle));
    assert_int_equal(open_result(with_pid(handle, getpid())), CU_INVALID_CONTEXT);
    cu_ptr ptr = open_handle(with_pid(handle, INT32_MAX));
    assert_int_equal(first_byte(ptr), 7);
    assert_ptr_equal(open_handle(handle), ptr);
}

static void test_one_context_of_a_device_maps_an_owner(void **state)
{
    (void)state;
    struct owner *owner = start_owner(0);
    cu_ptr first = open_handle(owner_alloc(owner, OWNER_ALLOC, CHUNK, 1).handle);
    cu_handle other = owner_alloc(owner, OWNER_ALLOC, CHUNK, 2).handle;
    cu_context second = NULL;
    OK(cu.cuCtxCreate(&second, 0, 0));
    assert_int_equal(open_result(other), CU_INVALID_HANDLE);
    OK(cu.cuIpcCloseMemHandle(first));
    assert_int_equal(first_byte(open_handle(other)), 2);
    OK(cu.cuCtxDestroy(second));
}

static void test_old_mapping_keeps_its_contents_and_pins_them(void **state)
{
    (void)state;
    struct owner *owner = start_owner(0);
    struct owner_message old = owner_alloc(owner, OWNER_ALLOC, LARGE, 1);
    cu_ptr old_mapping = open_handle(old.handle);
    size_t before = free_bytes();
    owner_free(owner, OWNER_FREE, old.ptr);
    assert_false(came_back(before));
    struct owner_message fresh = owner_alloc(owner, OWNER_ALLOC, LARGE, 2);
    assert_ptr_equal(fresh.ptr, old.ptr);
    assert_memory_not_equal(&fresh.handle, &old.handle, sizeof(old.handle));
    assert_int_equal(first_byte(open_handle(fresh.handle)), 2);
    assert_int_equal(first_byte(old_mapping), 1);
    before = free_bytes();
    OK(cu.cuIpcCloseMemHandle(old_mapping));
    EVENTUALLY(came_back(before));
}

static void test_dead_handle_opens_what_replaced_it(void **state)
{
    (void)state;
    struct owner *owner = start_owner(0);
    struct owner_message old = owner_alloc(owner, OWNER_ALLOC, CHUNK, 1);
    OK(cu.cuIpcCloseMemHandle(open_handle(old.handle)));
    owner_free(owner, OWNER_FREE, old.ptr);
    assert_int_equal(open_result(old.handle), CU_INVALID_VALUE);
    owner_alloc(owner, OWNER_ALLOC, CHUNK, 2);
    assert_int_equal(first_byte(open_handle(old.handle)), 2);
}

static void test_small_allocation_repeats_its_bytes_but_not_its_id(void **state)
{
    (void)state;
    cu_ptr neighbour = NULL;
    OK(cu.cuMemAlloc(&neighbour, 1000));
    cu_ptr ptr[2];
    cu_handle handle[2];
    uint64_t id[2];
    for (int i = 0; i < 2; i++) {
        OK(cu.cuMemAlloc(&ptr[i], 1000));
        OK(cu.cuIpcGetMemHandle(&handle[i], ptr[i]));
        id[i] = attribute(CU_POINTER_BUFFER_ID, ptr[i]);
        OK(cu.cuMemFree(ptr[i]));
    }
    assert_ptr_equal(ptr[0], ptr[1]);
    assert_int_equal((uintptr_t)ptr[0] / CHUNK, (uintptr_t)neighbour / CHUNK);
    assert_memory_equal(&handle[0], &handle[1], sizeof(cu_handle));
    assert_int_not_equal(id[0], id[1]);
}

static void test_overlap_is_refused_until_all_of_it_is_closed(void **state)
{
    (void)state;
    enum {
        SMALL = 64 << 10
    };
    struct owner *owner = start_owner(0);
    owner_alloc(owner, OWNER_ALLOC, SMALL, 0); /* keeps the block */
    struct owner_message left = owner_alloc(owner, OWNER_ALLOC, SMALL, 1);
    struct owner_message right = owner_alloc(owner, OWNER_ALLOC, SMALL, 2);
    cu_ptr left_mapping = open_handle(left.handle);
    cu_ptr right_mapping = open_handle(right.handle);
    owner_free(owner, OWNER_FREE, left.ptr);
    owner_free(owner, OWNER_FREE, right.ptr);
    struct owner_message both = owner_alloc(owner, OWNER_ALLOC, 2 * SMALL, 3);
    assert_ptr_equal(both.ptr, left.ptr);
    assert_int_equal(first_byte(left_mapping), 3);

    assert_int_equal(open_result(both.handle), CU_ALREADY_MAPPED);
    OK(cu.cuIpcCloseMemHandle(left_mapping));
    assert_int_equal(open_result(both.handle), CU_ALREADY_MAPPED);
    OK(cu.cuIpcCloseMemHandle(right_mapping));
    assert_int_equal(first_byte(open_handle(both.handle)), 3);
}

static void test_killed_owner_stays_readable_and_pinned(void **state)
{
    (void)state;
    struct owner *owner = start_owner(0);
    cu_ptr ptr = open_handle(owner_alloc(owner, OWNER_ALLOC, LARGE, 5).handle);
    cu_handle unopened = owner_alloc(owner, OWNER_ALLOC, CHUNK, 6).handle;
    owner_kill(owner);
    assert_int_equal(first_byte(ptr), 5);
    assert_int_equal(open_result(unopened), CU_INVALID_HANDLE);
    size_t before = free_bytes();
    OK(cu.cuIpcCloseMemHandle(ptr));
    EVENTUALLY(came_back(before));
}

static void test_reset_keeps_the_context_pointer_and_loses_the_mappings(void **state)
{
    (void)state;
    cu_handle handle = owner_alloc(start_owner(0), OWNER_ALLOC, CHUNK, 9).handle;
    cu_ptr ptr = open_handle(handle);
    uint64_t id[2];
    OK(cu.cuCtxGetId(NULL, &id[0]));
    fixture.gate = NULL;
    OK(cu.cuDevicePrimaryCtxReset(0));
    assert_int_equal(cu.cuCtxGetId(NULL, &id[1]), CU_CONTEXT_IS_DESTROYED);
    cu_context again = NULL;
    OK(cu.cuDevicePrimaryCtxRetain(&again, 0));
    assert_ptr_equal(again, fixture.context);
    OK(cu.cuCtxGetId(NULL, &id[1]));
    assert_int_not_equal(id[0], id[1]);
    assert_int_equal(attribute(CU_POINTER_BUFFER_ID, ptr), 0);
    assert_int_equal(cu.cuIpcCloseMemHandle(ptr), CU_INVALID_VALUE);
    if (fixture.gdr_path)
        assert_int_equal(DOUBLE(double_count)(DOUBLE_VIOLATIONS), 1);
    assert_int_equal(first_byte(open_handle(handle)), 9);
}

static void test_freed_and_host_memory_have_no_handle(void **state)
{
    (void)state;
    char plain = 0;
    cu_ptr absent[] = {fixture.scratch, &plain};
    assert_int_equal(attribute(CU_POINTER_IS_LEGACY_IPC_CAPABLE, fixture.scratch), 1);
    OK(cu.cuMemFree(fixture.scratch));
    for (int i = 0; i < 2; i++) {
        uint64_t id = 0;
        cu_ptr base = NULL;
        size_t size = 0;
        assert_int_equal(attribute(CU_POINTER_BUFFER_ID, absent[i]), 0);
        assert_int_equal((int)attribute(CU_POINTER_DEVICE_ORDINAL, absent[i]), -2);
        assert_int_equal(cu.cuPointerGetAttribute(&id, CU_POINTER_BUFFER_ID, absent[i]),
                         CU_INVALID_VALUE);
        assert_int_equal(cu.cuMemGetAddressRange(&base, &size, absent[i]), CU_NOT_FOUND);
    }
    assert_int_equal(attribute(CU_POINTER_MEMORY_TYPE, fixture.gate), CU_MEMORY_HOST);
    assert_int_equal(cu.cuIpcGetMemHandle(&(cu_handle){{0}}, fixture.gate), CU_INVALID_VALUE);
}

static int count_fds(void)
{
    DIR *directory = opendir("/proc/self/fd");
    assert_non_null(directory);
    int count = 0;
    while (readdir(directory))
        count++;
    closedir(directory);
    return count;
}

static void test_mappings_take_no_fd_each(void **state)
{
    (void)state;
    struct owner *owner = start_owner(0);
    int before = count_fds();
    for (int i = 0; i < 200; i++)
        assert_int_equal(first_byte(open_handle(owner_alloc(owner, OWNER_ALLOC, CHUNK, i).handle)),
                         i);
    assert_in_range(count_fds(), before, before + 4);
}

static void test_kernels_and_copies_use_a_mapping(void **state)
{
    (void)state;
    cu_ptr ptr = open_handle(owner_alloc(start_owner(0), OWNER_ALLOC, 1000, 4).handle);
    uint64_t size = 1000;
    uint32_t byte = 8;
    OK(launch("spin", fixture.stream, (void *[]){&(uint64_t){1000000}}));
    OK(launch("copy", fixture.stream, (void *[]){&fixture.scratch, &ptr, &size}));
    OK(launch("fill", fixture.stream, (void *[]){&ptr, &size, &byte}));
    OK(cu.cuStreamSynchronize(fixture.stream));
    assert_int_equal(first_byte(fixture.scratch + 999), 4);
    assert_int_equal(first_byte(fixture.scratch + 1000), 0);
    assert_int_equal(first_byte(ptr + 999), 8);
    assert_int_equal(cu.cuMemcpy(fixture.scratch, ptr, 5000), CU_INVALID_VALUE);
}

static void test_functions_are_found_by_name_and_version(void **state)
{
    (void)state;
    void *function = NULL;
    int outcome = 0;
    OK(cu.cuGetProcAddress("cuIpcOpenMemHandle", &function, 12000, 0, &outcome));
    assert_ptr_equal(function, cu.cuIpcOpenMemHandle);
    OK(cu.cuGetProcAddress("cuGetProcAddress", &function, 12000, 0, &outcome));
    assert_ptr_equal(function, cu.cuGetProcAddress);
    OK(cu.cuGetProcAddress("cuGetProcAddress", &function, 11030, 0, &outcome));
    assert_ptr_equal(function, dlsym(fixture.library, "cuGetProcAddress"));
    OK(cu.cuGetProcAddress("cuNoSuchFunction", &function, 12000, 0, &outcome));
    assert_null(function);
    assert_int_equal(outcome, 1);
}

int run_legacy_facts(void)
{
    const struct CMUnitTest legacy[] = {
        FACT(test_handle_is_all_written_and_the_same_inside_an_allocation),
        FACT(test_open_counts_and_close_takes_only_its_address),
        FACT(test_pid_in_a_handle_is_only_compared_with_the_openers),
        FACT(test_one_context_of_a_device_maps_an_owner),
        FACT(test_old_mapping_keeps_its_contents_and_pins_them),
        FACT(test_dead_handle_opens_what_replaced_it),
        FACT(test_small_allocation_repeats_its_bytes_but_not_its_id),
        FACT(test_overlap_is_refused_until_all_of_it_is_closed),
        FACT(test_killed_owner_stays_readable_and_pinned),
        FACT(test_reset_keeps_the_context_pointer_and_loses_the_mappings),
        FACT(test_freed_and_host_memory_have_no_handle),
        FACT(test_mappings_take_no_fd_each),
        FACT(test_kernels_and_copies_use_a_mapping),
        FACT(test_functions_are_found_by_name_and_version),
    };
    return cmocka_run_group_tests(legacy, NULL, NULL);
}
