/* <ipccache.hpp> releases exactly once, however its objects are moved. The owner is a child. */
#include <ipccache.hpp>

#include <csetjmp>
#include <cstdarg>
#include <cstdlib>
#include <cstring>
#include <sys/socket.h>
#include <sys/wait.h>
#include <type_traits>
#include <unistd.h>
#include <utility>
#include <vector>

extern "C" {
#include <cmocka.h>
}

namespace
{

template <typename T> constexpr bool is_move_only()
{
    return std::is_nothrow_move_constructible<T>::value &&
           std::is_nothrow_move_assignable<T>::value && !std::is_copy_constructible<T>::value &&
           !std::is_copy_assignable<T>::value;
}
static_assert(is_move_only<ipccache::ref>(), "a ref has one owner");
static_assert(is_move_only<ipccache::open_handle>(), "an open handle has one owner");
static_assert(is_move_only<ipccache::region>(), "a region has one owner");

const size_t buffer_size = 4096;

struct buffer {
    ipccache_desc_t desc;
    unsigned char handle[IPCCACHE_HANDLE_SIZE];
};
buffer buffers[2]; /* filled with 'a' and 'b' */
const buffer damaged = {};

ipccache_stats_t stats()
{
    ipccache_stats_t now;
    assert_int_equal(ipccache_stats(&now, sizeof(now)), IPCCACHE_SUCCESS);
    return now;
}

uint64_t in_use()
{
    return stats().mappings_in_use;
}

ipccache_status_t take(ipccache::ref &ref, const buffer &from)
{
    return ref.acquire(from.desc);
}

ipccache_status_t take(ipccache::open_handle &handle, const buffer &from)
{
    return handle.open(from.handle);
}

template <typename T> T taken(const buffer &from)
{
    T held;
    assert_int_equal(take(held, from), IPCCACHE_SUCCESS);
    return held;
}

template <typename T> void test_moves_and_scopes_let_go_once(void ** /*state*/)
{
    T kept = taken<T>(buffers[0]);
    {
        std::vector<T> many;
        many.reserve(1);
        for (int i = 0; i < 9; i++)
            many.push_back(taken<T>(buffers[i % 2]));
        assert_int_equal(in_use(), 2);
    }
    assert_int_equal(in_use(), 1);

    T &same = kept;
    kept = std::move(same);
    assert_int_equal(*kept.template get<char>(), 'a');
    kept = taken<T>(buffers[1]);
    assert_int_equal(*kept.template get<char>(), 'b');
    assert_int_equal(in_use(), 1);
    kept = T();
    assert_false(bool(kept));
    assert_int_equal(in_use(), 0);
}

template <typename T> void test_only_a_success_replaces_what_is_held(void ** /*state*/)
{
    T held = taken<T>(buffers[0]);
    assert_int_not_equal(take(held, damaged), IPCCACHE_SUCCESS);
    assert_int_equal(*held.template get<char>(), 'a');
    assert_int_equal(take(held, buffers[1]), IPCCACHE_SUCCESS);
    assert_int_equal(*held.template get<char>(), 'b');
    assert_int_equal(in_use(), 1);
}

template <typename T> void test_detach_hands_it_over(void ** /*state*/)
{
    const auto raw = taken<T>(buffers[0]).detach();
    assert_int_equal(in_use(), 1);
    assert_true(bool(T(raw)));
    assert_int_equal(in_use(), 0);
}

void test_letting_go_early_leaves_it_empty(void ** /*state*/)
{
    auto ref = taken<ipccache::ref>(buffers[0]);
    auto handle = taken<ipccache::open_handle>(buffers[1]);
    assert_int_equal(ref.size(), buffer_size);
    for (int twice = 0; twice < 2; twice++) {
        assert_int_equal(ref.release(), IPCCACHE_SUCCESS);
        assert_int_equal(handle.close(), IPCCACHE_SUCCESS);
        assert_true(!ref && !handle && ref.size() == 0 && in_use() == 0);
    }
    assert_int_equal(ref.try_acquire(buffers[0].desc), IPCCACHE_SUCCESS);
    assert_int_equal(ref.release_async(nullptr), IPCCACHE_SUCCESS);
    assert_true(!ref && in_use() == 0);
}

/* The export of plain memory ends with its last region, so the exports count the regions. */
char plain[2][buffer_size];

ipccache::region registered(char *memory)
{
    ipccache::region region;
    assert_int_equal(region.register_range(memory, buffer_size), IPCCACHE_SUCCESS);
    return region;
}

bool covers(const ipccache::region &region, char *memory)
{
    ipccache_desc_t desc;
    char byte = 0;
    memory[1] = 'r';
    return region.export_range(desc, memory + 1, 1) == IPCCACHE_SUCCESS &&
           ipccache_read(&byte, &desc, 0, 1, IPCCACHE_SYNC) == IPCCACHE_SUCCESS && byte == 'r';
}

void test_moves_and_scopes_deregister_once(void ** /*state*/)
{
    ipccache::region kept = registered(plain[0]);
    {
        std::vector<ipccache::region> many;
        many.reserve(1);
        for (int i = 0; i < 9; i++)
            many.push_back(registered(plain[i % 2]));
        assert_int_equal(stats().exports, 2);
    }
    assert_int_equal(stats().exports, 1);

    ipccache::region &same = kept;
    kept = std::move(same);
    assert_true(covers(kept, plain[0]));
    kept = registered(plain[1]);
    assert_true(covers(kept, plain[1]) && !covers(kept, plain[0]) && stats().exports == 1);
    for (int twice = 0; twice < 2; twice++) {
        assert_int_equal(kept.deregister(), IPCCACHE_SUCCESS);
        assert_true(!kept && !covers(kept, plain[1]) && stats().exports == 0);
    }
}

void test_only_a_success_replaces_a_region_and_detach_hands_it_over(void ** /*state*/)
{
    ipccache::region region = registered(plain[0]);
    assert_int_equal(region.register_range(plain[1], 0), IPCCACHE_ERR_INVALID);
    assert_true(covers(region, plain[0]));
    assert_int_equal(region.register_range(plain[1], buffer_size), IPCCACHE_SUCCESS);
    assert_true(covers(region, plain[1]) && stats().exports == 1);

    ipccache_region_t *const raw = region.get();
    assert_true(region.detach() == raw && !region && stats().exports == 1);
    assert_true(covers(ipccache::region(raw), plain[1]));
    assert_int_equal(stats().exports, 0);
}

int own(int link)
{
    char fill = 'a';
    for (buffer &shared : buffers) {
        void *ptr;
        if (ipccache_host_alloc(&ptr, buffer_size) || ipc_handle_get(shared.handle, ptr) ||
            ipc_handle_export(&shared.desc, ptr, buffer_size))
            return 1;
        memset(ptr, fill++, buffer_size);
    }
    return write(link, buffers, sizeof(buffers)) < 0 || read(link, &fill, 1) != 0;
}

} // namespace

int main()
{
    char dir[] = "/tmp/ipccache-raii-XXXXXX";
    int link[2];
    if (!mkdtemp(dir) || setenv("IPCCACHE_DIR", dir, 1) ||
        socketpair(AF_UNIX, SOCK_SEQPACKET, 0, link))
        return 1;
    const pid_t owner = fork();
    close(link[owner != 0]);
    if (owner == 0)
        return own(link[1]);
    if (read(link[0], buffers, sizeof(buffers)) != sizeof(buffers))
        return 1;

    const CMUnitTest tests[] = {
        cmocka_unit_test(test_moves_and_scopes_let_go_once<ipccache::ref>),
        cmocka_unit_test(test_moves_and_scopes_let_go_once<ipccache::open_handle>),
        cmocka_unit_test(test_only_a_success_replaces_what_is_held<ipccache::ref>),
        cmocka_unit_test(test_only_a_success_replaces_what_is_held<ipccache::open_handle>),
        cmocka_unit_test(test_detach_hands_it_over<ipccache::ref>),
        cmocka_unit_test(test_detach_hands_it_over<ipccache::open_handle>),
        cmocka_unit_test(test_letting_go_early_leaves_it_empty),
        cmocka_unit_test(test_moves_and_scopes_deregister_once),
        cmocka_unit_test(test_only_a_success_replaces_a_region_and_detach_hands_it_over),
    };
    const int failures = cmocka_run_group_tests(tests, nullptr, nullptr);
    int status;
    close(link[0]);
    return waitpid(owner, &status, 0) != owner || status != 0 || failures != 0;
}
