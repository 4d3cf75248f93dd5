/* A program that has closed its standard streams may go on printing to them. None of that text may
 * reach shared memory whose fd has one of their numbers for a moment. */
#include "backend/host/host.h"
#include "ipc/ring.h"
#include "scratch.h"
#include "unit.h"

#include <sys/socket.h>
#include <unistd.h>

enum {
    SIZE = 4096
};

static const char line[] = "a line of the program's log\n";
static const char zeros[SIZE];

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
int __real_memfd_create(const char *name, unsigned flags);
int __wrap_memfd_create(const char *name, unsigned flags);

/* Plays the other thread, which prints at the worst moment. */
int __wrap_memfd_create(const char *name, unsigned flags)
{
    int fd = __real_memfd_create(name, flags);
    if (fd == STDIN_FILENO)
        assert_int_equal(write(fd, line, sizeof(line)), sizeof(line));
    return fd;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static void test_a_host_allocation_takes_no_stray_text(void **state)
{
    (void)state;
    void *memory;
    close(STDIN_FILENO);
    assert_int_equal(ipccache_host_alloc(&memory, SIZE), IPCCACHE_SUCCESS);
    assert_memory_equal(memory, zeros, SIZE);
    /* A holder's fd is a copy of this one. */
    assert_int_equal(write(host_file(memory), line, sizeof(line)), -1);
    assert_int_equal(close(STDIN_FILENO), -1);
    assert_int_equal(ipccache_host_free(memory), IPCCACHE_SUCCESS);
}

static void test_a_ring_takes_no_stray_text(void **state)
{
    (void)state;
    int pair[2];
    struct ring ring = {0};
    struct wire_message offer;
    struct packet_fds fds;
    assert_true(dup2(STDERR_FILENO, STDIN_FILENO) == STDIN_FILENO);
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair), 0);
    close(STDIN_FILENO);
    ring_offer(&ring, pair[0]);
    assert_int_equal(packet_receive(pair[1], &offer, sizeof(offer), &fds), sizeof(offer));
    assert_int_equal(fds.count, 1);
    assert_int_equal(write(fds.fds[0], line, sizeof(line)), -1);
    assert_memory_equal(ring.cells, zeros, SIZE);
    packet_close_fds(&fds);
    ring_close(&ring);
    close(pair[0]);
    close(pair[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_host_allocation_takes_no_stray_text),
        cmocka_unit_test(test_a_ring_takes_no_stray_text),
    };
    return cmocka_run_group_tests(tests, scratch_make, scratch_remove);
}
