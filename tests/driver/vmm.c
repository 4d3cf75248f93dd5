/* Facts about VMM memory and stream-ordered pools. */
#include "fixture.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

static void map_new_chunk(cu_ptr at)
{
    cu_allocation chunk = NULL;
    OK(driver_create_chunk(&chunk, CHUNK, CU_HANDLE_FD));
    OK(driver_map_chunk(at, CHUNK, chunk));
}

static void test_each_chunk_has_its_own_id(void **state)
{
    (void)state;
    cu_ptr base = NULL;
    OK(cu.cuMemAddressReserve(&base, 3 * CHUNK, 0, NULL, 0));
    cu_ptr second = base + CHUNK;
    map_new_chunk(base);
    map_new_chunk(second);
    uint64_t first_id = attribute(CU_POINTER_BUFFER_ID, base);
    uint64_t second_id = attribute(CU_POINTER_BUFFER_ID, second);
    assert_int_not_equal(first_id, second_id);
    assert_int_equal(attribute(CU_POINTER_MAPPING_BASE, second + 9), (uintptr_t)second);
    assert_int_equal(attribute(CU_POINTER_MAPPING_SIZE, second), CHUNK);
    assert_int_equal(attribute(CU_POINTER_RANGE_START, second), (uintptr_t)base);
    assert_int_equal(attribute(CU_POINTER_RANGE_SIZE, second), 3 * CHUNK);
    assert_int_equal(attribute(CU_POINTER_ALLOWED_HANDLE_TYPES, second), CU_HANDLE_FD);
    assert_int_equal(attribute(CU_POINTER_CONTEXT, second), 0);
    assert_int_equal(attribute(CU_POINTER_BUFFER_ID, second + CHUNK), 0);
    assert_int_equal(cu.cuIpcGetMemHandle(&(cu_handle){{0}}, base), CU_INVALID_VALUE);

    OK(cu.cuMemUnmap(second, CHUNK));
    map_new_chunk(second);
    assert_int_equal(attribute(CU_POINTER_BUFFER_ID, base), first_id);
    assert_int_not_equal(attribute(CU_POINTER_BUFFER_ID, second), second_id);
    OK(cu.cuMemUnmap(base, 2 * CHUNK));
    OK(cu.cuMemAddressFree(base, 3 * CHUNK));
}

static void test_exported_fd_pins_memory_until_every_copy_is_closed(void **state)
{
    (void)state;
    struct owner *owner = start_owner(0);
    int fd = owner_alloc(owner, OWNER_VMM, LARGE, 3).fd;
    owner_free(owner, OWNER_FREE, NULL); /* by its reply, it has closed its copy */
    size_t before = free_bytes();
    int copy = dup(fd);
    close(fd);

    cu_allocation chunk = NULL;
    cu_ptr ptr = NULL;
    OK(cu.cuMemImportFromShareableHandle(&chunk, (void *)(intptr_t)copy, CU_HANDLE_FD));
    OK(cu.cuMemAddressReserve(&ptr, LARGE, 0, NULL, 0));
    assert_int_equal(cu.cuMemMap(ptr, CHUNK, 0, chunk, 0), CU_NOT_SUPPORTED);
    block_stream(); /* neither mapping nor unmapping waits for it */
    OK(driver_map_chunk(ptr, LARGE, chunk));
    assert_int_equal(first_byte(ptr), 3);
    assert_int_equal(attribute(CU_POINTER_ALLOWED_HANDLE_TYPES, ptr), 0);
    OK(cu.cuMemUnmap(ptr, LARGE));
    open_gate();
    OK(cu.cuMemAddressFree(ptr, LARGE));
    assert_false(came_back(before));
    close(copy);
    EVENTUALLY(came_back(before));
}

static void test_fabric_handles_need_more_than_a_device(void **state)
{
    (void)state;
    cu_allocation chunk = NULL;
    int result = driver_create_chunk(&chunk, CHUNK, CU_HANDLE_FABRIC);
    if (result == CU_OK && !fixture.gdr_path)
        OK(cu.cuMemRelease(chunk)); /* this machine has an IMEX channel */
    else if (result != CU_NOT_SUPPORTED || fixture.gdr_path)
        assert_int_equal(result, CU_NOT_PERMITTED);
}

static void test_default_pool_cannot_be_exported(void **state)
{
    (void)state;
    cu_ptr ptr = NULL;
    cu_pool pool = NULL;
    int fd = -1;
    OK(cu.cuMemAllocAsync(&ptr, 5000, fixture.stream));
    OK(cu.cuDeviceGetDefaultMemPool(&pool, 0));
    assert_int_equal(attribute(CU_POINTER_MEMPOOL, ptr), (uintptr_t)pool);
    assert_int_equal(attribute(CU_POINTER_ALLOWED_HANDLE_TYPES, ptr), 0);
    assert_int_equal(attribute(CU_POINTER_RANGE_SIZE, ptr), 5000);
    assert_int_equal(cu.cuMemPoolExportToShareableHandle(&fd, pool, CU_HANDLE_FD, 0),
                     CU_INVALID_VALUE);
    assert_int_equal(cu.cuIpcGetMemHandle(&(cu_handle){{0}}, ptr), CU_INVALID_VALUE);
    OK(cu.cuMemFreeAsync(ptr, fixture.stream));
    OK(cu.cuStreamSynchronize(fixture.stream));
}

static void test_pool_pointer_exports_48_bytes_after_its_pool(void **state)
{
    (void)state;
    cu_pool pool = NULL;
    cu_ptr ptr = NULL;
    int fd = -1;
    cu_handle data;
    memset(&data, 0xa5, sizeof(data));
    cu_handle untouched = data;
    OK(driver_create_pool(&pool));
    OK(cu.cuMemAllocFromPoolAsync(&ptr, 5000, pool, fixture.stream));
    assert_int_equal(attribute(CU_POINTER_ALLOWED_HANDLE_TYPES, ptr), CU_HANDLE_FD);
    assert_int_equal(cu.cuMemPoolExportPointer(&data, ptr), CU_INVALID_VALUE);
    OK(cu.cuMemPoolExportToShareableHandle(&fd, pool, CU_HANDLE_FD, 0));
    assert_int_equal(fcntl(fd, F_GETFD), 0);
    close(fd);
    assert_int_equal(cu.cuMemPoolExportPointer(&data, ptr + 64), CU_INVALID_VALUE);
    OK(cu.cuMemPoolExportPointer(&data, ptr));
    assert_memory_equal(data.bytes + 48, untouched.bytes + 48, 16);
    OK(cu.cuMemFreeAsync(ptr, fixture.stream));
    OK(cu.cuStreamSynchronize(fixture.stream));
    OK(cu.cuMemPoolDestroy(pool));
}

static cu_pool import_pool(int fd)
{
    cu_pool pool = NULL;
    OK(cu.cuMemPoolImportFromShareableHandle(&pool, (void *)(intptr_t)fd, CU_HANDLE_FD, 0));
    close(fd);
    return pool;
}

static cu_ptr import_pointer(cu_pool pool, cu_handle data)
{
    cu_ptr ptr = NULL;
    OK(cu.cuMemPoolImportPointer(&ptr, pool, &data));
    return ptr;
}

static void test_imported_pool_pointers_have_no_count(void **state)
{
    (void)state;
    struct owner *owner = start_owner(0);
    struct owner_message old = owner_alloc(owner, OWNER_POOL_ALLOC, CHUNK, 1);
    cu_pool pool = import_pool(old.fd);
    cu_ptr ptr = import_pointer(pool, old.handle);
    assert_ptr_equal(import_pointer(pool, old.handle), ptr);
    assert_int_equal(first_byte(ptr), 1);

    owner_free(owner, OWNER_POOL_FREE, old.ptr);
    struct owner_message fresh = owner_alloc(owner, OWNER_POOL_ALLOC, 3 * CHUNK, 2);
    close(fresh.fd);
    assert_ptr_equal(fresh.ptr, old.ptr);
    assert_ptr_equal(import_pointer(pool, fresh.handle), ptr);
    assert_int_equal(first_byte(ptr), 2);
    assert_int_equal(attribute(CU_POINTER_RANGE_SIZE, ptr), CHUNK);

    block_stream(); /* neither the free nor the pool's end waits for it */
    OK(cu.cuMemFree(ptr));
    assert_int_equal(attribute(CU_POINTER_BUFFER_ID, ptr), 0);
    OK(cu.cuMemPoolDestroy(pool));
}

static void test_pool_imported_twice_is_one_pool_with_a_count(void **state)
{
    (void)state;
    struct owner_message shared = owner_alloc(start_owner(0), OWNER_POOL_ALLOC, CHUNK, 1);
    cu_pool pool = import_pool(dup(shared.fd));
    assert_ptr_equal(import_pool(shared.fd), pool);
    OK(cu.cuMemPoolDestroy(pool));
    cu_ptr ptr = import_pointer(pool, shared.handle);
    assert_int_equal(first_byte(ptr), 1);
    OK(cu.cuMemFree(ptr));
    OK(cu.cuMemPoolDestroy(pool));
}

static void test_imported_pool_pins_a_dead_owners_memory(void **state)
{
    (void)state;
    struct owner *owner = start_owner(0);
    struct owner_message shared = owner_alloc(owner, OWNER_POOL_ALLOC, LARGE, 1);
    cu_pool pool = import_pool(shared.fd);
    OK(cu.cuMemFree(import_pointer(pool, shared.handle)));
    size_t before = free_bytes();
    owner_free(owner, OWNER_POOL_FREE, shared.ptr);
    assert_false(came_back(before));
    owner_kill(owner);
    before = free_bytes();
    OK(cu.cuMemPoolDestroy(pool));
    EVENTUALLY(came_back(before));
}

int run_vmm_facts(void)
{
    const struct CMUnitTest vmm_and_pools[] = {
        FACT(test_each_chunk_has_its_own_id),
        FACT(test_exported_fd_pins_memory_until_every_copy_is_closed),
        FACT(test_fabric_handles_need_more_than_a_device),
        FACT(test_default_pool_cannot_be_exported),
        FACT(test_pool_pointer_exports_48_bytes_after_its_pool),
        FACT(test_imported_pool_pointers_have_no_count),
        FACT(test_imported_pool_pins_a_dead_owners_memory),
        FACT(test_pool_imported_twice_is_one_pool_with_a_count),
    };
    return cmocka_run_group_tests(vmm_and_pools, NULL, NULL);
}
