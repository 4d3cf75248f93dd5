/* What a program may expect of HIP's IPC calls. plain.py runs each scenario on bare HIP and under
 * `ipccache run`, and lists those that a release fails by itself. */
#include "plain.h"

#include <dirent.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    /* Far more than queues take, which come and go as HIP likes. Only touched pages cost memory. */
    LARGE = 1024 * MIB,
    RACE_ROUNDS = 300
};

#define expect_large_comes_back(used_before) eventually(vram_used() < (used_before)-LARGE / 2)

/* ---- Handles ---- */

SCENARIO(an_address_that_is_allocated_again_shows_its_new_bytes, .kind = KIND_RACE)
{
    for (int round = 0; round < 30; round++) {
        struct buffer buffer = owner_share(MEDIUM);
        for (int i = 0; i < 5; i++)
            holder_visit(&buffer);
        owner_free(&buffer);
    }
}

SCENARIO(a_handle_from_inside_an_allocation_opens_at_its_base)
{
    struct buffer whole = owner_share(MEDIUM);
    struct buffer inside = owner_share_inside(&whole, 4100);
    holder_visit(&inside);
    holder_visit(&whole);
}

SCENARIO(small_neighbours_open_at_their_own_bytes)
{
    struct buffer first = owner_share(SMALL);
    struct buffer second = owner_share(SMALL);
    holder_visit(&first);
    holder_visit(&second);
}

SCENARIO(a_small_allocation_opens_after_its_neighbour_is_freed)
{
    struct buffer first = owner_share(SMALL);
    struct buffer second = owner_share(SMALL);
    owner_free(&first);
    holder_visit(&second);
}

SCENARIO(a_handle_that_is_opened_twice_outlasts_one_close)
{
    struct buffer buffer = owner_share(MEDIUM);
    void *first = holder_open(&buffer);
    void *second = holder_open(&buffer);
    expect_zero(hipIpcCloseMemHandle(second));
    expect_eq(holder_read_byte(first), buffer.byte);
    expect_zero(hipIpcCloseMemHandle(first));
}

SCENARIO(a_second_close_fails)
{
    struct buffer buffer = owner_share(MEDIUM);
    void *ptr = holder_open(&buffer);
    expect_zero(hipIpcCloseMemHandle(ptr));
    expect(hipIpcCloseMemHandle(ptr) != 0);
}

SCENARIO(an_allocation_of_two_gib_opens)
{
    struct buffer buffer = owner_share((size_t)2048 * MIB);
    holder_visit(&buffer);
}

SCENARIO(a_mapping_outlasts_its_owners_free)
{
    struct buffer buffer = owner_share(MEDIUM);
    void *ptr = holder_open(&buffer);
    owner_free(&buffer);
    expect_eq(holder_read_byte(ptr), buffer.byte);
    expect_zero(hipIpcCloseMemHandle(ptr));
}

SCENARIO(a_handle_of_freed_memory_does_not_open)
{
    struct buffer buffer = owner_share(64 * MIB);
    void *ptr;
    owner_free(&buffer);
    expect(holder_try_open(&ptr, &buffer) != 0);
}

SCENARIO(a_handle_of_a_dead_owner_does_not_open)
{
    struct buffer buffer = owner_share(MEDIUM);
    void *ptr;
    owner_kill();
    expect(holder_try_open(&ptr, &buffer) != 0);
}

/* ---- An import in HIP's other calls ---- */

SCENARIO(an_import_is_copied_to_and_from)
{
    struct buffer buffer = owner_share(MEDIUM);
    char *import = holder_open(&buffer);
    const unsigned char byte = 0xc5;
    void *own = NULL;
    expect_zero(hipMalloc(&own, MEDIUM));
    expect_zero(hipMemcpy(own, import, MEDIUM, HIP_COPY_DEFAULT));
    expect_eq(holder_read_byte(own), buffer.byte);
    expect_zero(hipMemcpy(import + MIB, own, MIB, HIP_COPY_DEFAULT));
    expect_zero(hipMemcpy(import + MEDIUM - 1, &byte, 1, HIP_COPY_DEFAULT));
    expect_zero(hipDeviceSynchronize());
    expect_eq(owner_read_byte(&buffer, MIB), buffer.byte);
    expect_eq(owner_read_byte(&buffer, MEDIUM - 1), byte);
    expect_zero(hipIpcCloseMemHandle(import));
    expect_zero(hipFree(own));
}

SCENARIO(an_import_is_copied_on_a_stream_of_the_other_device)
{
    struct buffer buffer = owner_share(MEDIUM);
    void *import = holder_open(&buffer);
    void *own = NULL;
    void *stream = NULL;
    expect_zero(hipSetDevice(1));
    expect_zero(hipMalloc(&own, MIB));
    expect_zero(hipStreamCreateWithFlags(&stream, HIP_STREAM_NON_BLOCKING));
    expect_zero(hipMemcpyAsync(own, import, MIB, HIP_COPY_DEFAULT, stream));
    expect_zero(hipStreamSynchronize(stream));
    expect_eq(holder_read_byte(own), buffer.byte);
    expect_zero(hipSetDevice(0));
    expect_zero(hipIpcCloseMemHandle(import));
}

SCENARIO(a_memset_of_an_import_reaches_the_owner)
{
    struct buffer buffer = owner_share(MEDIUM);
    char *import = holder_open(&buffer);
    expect_zero(hipMemset(import + 1, 0xc5, MEDIUM - 1));
    expect_zero(hipDeviceSynchronize());
    expect_eq(owner_read_byte(&buffer, 0), buffer.byte);
    expect_eq(owner_read_byte(&buffer, 1), 0xc5);
    expect_eq(owner_read_byte(&buffer, MEDIUM - 1), 0xc5);
    expect_zero(hipIpcCloseMemHandle(import));
}

SCENARIO(an_import_has_the_attributes_of_device_memory)
{
    struct buffer buffer = owner_share(MEDIUM);
    char *import = holder_open(&buffer);
    struct hip_pointer_info info = {.type = -1, .device = -1};
    expect_zero(hipPointerGetAttributes(&info, import + MIB));
    expect_eq(info.type, HIP_MEMORY_TYPE_DEVICE);
    expect_eq(info.device, 0);
    expect(info.device_pointer == import + MIB);
    expect_zero(hipIpcCloseMemHandle(import));
}

SCENARIO(an_import_has_the_range_of_its_allocation)
{
    struct buffer buffer = owner_share(MEDIUM);
    char *import = holder_open(&buffer);
    void *base = NULL;
    size_t size = 0;
    expect_zero(hipMemGetAddressRange(&base, &size, import + MEDIUM - 1));
    expect(base == import);
    expect_eq(size, MEDIUM);
    expect_zero(hipIpcCloseMemHandle(import));
}

/* ---- What comes back ---- */

SCENARIO(exported_memory_comes_back_when_it_is_freed)
{
    struct buffer buffer = owner_share(LARGE);
    uint64_t used = vram_used();
    owner_free(&buffer);
    expect_large_comes_back(used);
}

SCENARIO(memory_comes_back_after_a_close_and_a_free)
{
    struct buffer buffer = owner_share(LARGE);
    holder_visit(&buffer);
    uint64_t used = vram_used();
    owner_free(&buffer);
    expect_large_comes_back(used);
}

SCENARIO(memory_comes_back_after_a_close_and_its_owners_death)
{
    struct buffer buffer = owner_share(LARGE);
    holder_visit(&buffer);
    uint64_t used = vram_used();
    owner_kill();
    expect_large_comes_back(used);
}

static int count_fds(void)
{
    int count = 0;
    DIR *dir = opendir("/proc/self/fd");
    expect(dir);
    while (dir && readdir(dir))
        count++;
    expect(dir && closedir(dir) == 0);
    return count;
}

SCENARIO(an_open_and_a_close_leave_no_fd)
{
    const int rounds = 100;
    struct buffer buffer = owner_share(MEDIUM);
    holder_visit(&buffer);
    int before = count_fds();
    for (int round = 0; round < rounds; round++)
        holder_visit(&buffer);
    expect(count_fds() - before < rounds / 2);
}

static void *create_large_chunk(void)
{
    const struct hip_chunk_properties properties = {.type = HIP_ALLOCATION_PINNED,
                                                    .handle_type = HIP_HANDLE_TYPE_FD,
                                                    .location = {HIP_LOCATION_DEVICE, 0}};
    void *chunk = NULL;
    expect_zero(hipMemCreate(&chunk, LARGE, &properties, 0));
    return chunk;
}

SCENARIO(a_vmm_chunk_comes_back)
{
    const struct hip_access access = {{HIP_LOCATION_DEVICE, 0}, HIP_ACCESS_READ_WRITE};
    void *chunk = create_large_chunk();
    void *ptr = NULL;
    expect_zero(hipMemAddressReserve(&ptr, LARGE, 0, NULL, 0));
    expect_zero(hipMemMap(ptr, LARGE, 0, chunk, 0));
    expect_zero(hipMemRelease(chunk));
    expect_zero(hipMemSetAccess(ptr, LARGE, &access, 1));
    uint64_t used = vram_used();
    expect(used >= LARGE);
    expect_zero(hipMemUnmap(ptr, LARGE));
    expect_zero(hipMemAddressFree(ptr, LARGE));
    expect_large_comes_back(used);
}

SCENARIO(an_imported_vmm_chunk_comes_back)
{
    void *chunk = create_large_chunk();
    void *import = NULL;
    int fd = -1;
    uint64_t used = vram_used();
    expect(used >= LARGE);
    expect_zero(hipMemExportToShareableHandle(&fd, chunk, HIP_HANDLE_TYPE_FD, 0));
    /* Early releases take the fd's address, and later ones its value. */
    void *shareable = HIP_MAJOR >= 7 ? (void *)(intptr_t)fd : &fd;
    expect_zero(hipMemImportFromShareableHandle(&import, shareable, HIP_HANDLE_TYPE_FD));
    expect_zero(close(fd));
    expect_zero(hipMemRelease(import));
    expect_zero(hipMemRelease(chunk));
    expect_large_comes_back(used);
}

/* ---- Races ---- */

/* One thread, which under `ipccache run` meets the library's close of the buffer before. */
SCENARIO(a_buffer_opens_while_the_owner_frees_the_last, .kind = KIND_RACE)
{
    struct buffer last = owner_share(MEDIUM);
    for (unsigned round = 0; round < RACE_ROUNDS; round++) {
        struct buffer next = owner_share(MEDIUM);
        owner_begin_free(&last);
        usleep(round % 16 * 20); /* Not a wait: it sweeps the open across the close. */
        holder_visit(&next);
        owner_finish_free();
        last = next;
    }
}

static void *visit_often(void *buffer)
{
    for (int round = 0; round < RACE_ROUNDS; round++)
        holder_visit(buffer);
    return NULL;
}

SCENARIO(two_threads_open_and_close_a_buffer_each, .kind = KIND_RACE)
{
    struct buffer first = owner_share(MEDIUM);
    struct buffer second = owner_share(MEDIUM);
    pthread_t thread;
    expect_zero(pthread_create(&thread, NULL, visit_often, &first));
    visit_often(&second);
    expect_zero(pthread_join(thread, NULL));
}

/* ---- A program's beginning and end ---- */

SCENARIO(an_open_may_be_the_first_call, .cold = true)
{
    struct buffer first = owner_share(MEDIUM);
    struct buffer second = owner_share(MEDIUM);
    void *ptr = holder_open(&first);
    holder_visit(&second);
    expect_zero(hipIpcCloseMemHandle(ptr));
    holder_visit(&first);
}

SCENARIO(a_device_resets_once_all_handles_are_closed)
{
    struct buffer buffer = owner_share(MEDIUM);
    holder_visit(&buffer);
    expect_zero(hipDeviceReset());
    holder_visit(&buffer);
}

/* The owner lives on until the holder has gone. */
SCENARIO(a_program_may_exit_straight_after_a_close)
{
    struct buffer buffer = owner_share(MEDIUM);
    holder_visit(&buffer);
    check_begin("exit");
    exit(EXIT_SUCCESS);
}

/* Under `ipccache run` the free sets off a close, which the exit meets. */
SCENARIO(a_program_may_exit_straight_after_a_close_and_a_free, .kind = KIND_RACE)
{
    struct buffer buffer = owner_share(MEDIUM);
    holder_visit(&buffer);
    owner_free(&buffer);
    check_begin("exit");
    exit(EXIT_SUCCESS);
}
