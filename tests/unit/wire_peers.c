/* The owner against a hand-driven holder: the orders of events and the bad messages that a real
 * holder cannot be made to produce on demand. */
#include "base/clock.h"
#include "base/fd.h"
#include "base/packet.h"
#include "ipc/descriptor.h"
#include "ipc/dir.h"
#include "ipc/ring.h"
#include "ipc/wire.h"
#include "scratch.h"
#include "unit.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    SIZE = 8192,
    LONG_MS = 30000
};

struct fixture {
    char *memory;
    struct descriptor descriptor;
    int fd;
};

static int set_up(void **state)
{
    static struct fixture fixture;
    ipccache_desc_t desc;
    assert_int_equal(ipccache_host_alloc((void **)&fixture.memory, SIZE), IPCCACHE_SUCCESS);
    assert_int_equal(ipc_handle_export(&desc, fixture.memory, SIZE), IPCCACHE_SUCCESS);
    assert_int_equal(descriptor_decode(&desc, &fixture.descriptor), IPCCACHE_SUCCESS);
    fixture.fd = dir_connect(fixture.descriptor.owner);
    *state = &fixture;
    return fixture.fd < 0;
}

static int tear_down(void **state)
{
    struct fixture *fixture = *state;
    fd_close(fixture->fd);
    return ipccache_host_free(fixture->memory) || ipccache_reclaim(LONG_MS);
}

static struct wire_message about(const struct fixture *fixture, enum wire_type type,
                                 uint64_t serial)
{
    const uint64_t *key = fixture->descriptor.head.key;
    return (struct wire_message){wire_header(type),          fixture->descriptor.slot,  serial,
                                 .tag = descriptor_tag(key), .proof = {key[0], key[1]}, .count = 1};
}

static void send_bytes(const struct fixture *fixture, const void *bytes, size_t size)
{
    int failure;
    while ((failure = packet_send(fixture->fd, bytes, size, NULL)) == EAGAIN)
        assert_true(packet_wait(fixture->fd, POLLOUT, clock_after(LONG_MS * CLOCK_MS)));
    assert_int_equal(failure, 0);
}

static void say(const struct fixture *fixture, struct wire_message message)
{
    send_bytes(fixture, &message, sizeof(message));
}

static void hear(const struct fixture *fixture, void *bytes, size_t size, struct packet_fds *fds)
{
    assert_true(packet_wait(fixture->fd, POLLIN, clock_after(LONG_MS * CLOCK_MS)));
    assert_true(packet_receive(fixture->fd, bytes, size, fds) > 0);
}

static uint32_t fetch(const struct fixture *fixture, struct wire_message question, int fd_count)
{
    static struct wire_parts answer;
    struct packet_fds fds;
    say(fixture, question);
    hear(fixture, &answer, sizeof(answer), &fds);
    assert_true(wire_is(answer.header, WIRE_PARTS));
    assert_int_equal(fds.count, fd_count);
    packet_close_fds(&fds);
    return answer.status;
}

static void test_memory_goes_only_to_one_who_proves_the_key(void **state)
{
    struct fixture *fixture = *state;
    struct wire_message good = about(fixture, WIRE_FETCH, 0);
    struct wire_message bad = good;
    bad.proof[0] ^= 1;
    bad.proof[1] ^= 1; /* which leaves the tag as the liveness page shows it */
    assert_int_equal(fetch(fixture, bad, 0), IPCCACHE_ERR_STALE);
    bad.proof[0] = bad.proof[1] = 0; /* the key of the native handle that it never had */
    assert_int_equal(fetch(fixture, bad, 0), IPCCACHE_ERR_STALE);
    bad = good;
    bad.slot = UINT32_MAX;
    assert_int_equal(fetch(fixture, bad, 0), IPCCACHE_ERR_STALE);
    bad = good;
    bad.first = 1;
    assert_int_equal(fetch(fixture, bad, 0), IPCCACHE_ERR_INVALID);
    good.count = UINT32_MAX;
    assert_int_equal(fetch(fixture, good, 1), IPCCACHE_SUCCESS);
}

/* The revoke may or may not be the first to accept the connection and read the attach. */
static void test_a_revoke_never_misses_an_attach_that_has_been_sent(void **state)
{
    struct fixture *fixture = *state;
    for (int round = 0; round < 300; round++) {
        say(fixture, about(fixture, WIRE_ATTACH, 1));
        assert_int_equal(ipccache_revoke(fixture->memory, 0, 0), IPCCACHE_ERR_TIMEOUT);
        assert_int_equal(tear_down(state) || set_up(state), 0);
    }
}

static void test_only_the_detach_of_its_number_ends_an_attach(void **state)
{
    struct fixture *fixture = *state;
    say(fixture, about(fixture, WIRE_ATTACH, 1));
    say(fixture, about(fixture, WIRE_ATTACH, 2));
    say(fixture, about(fixture, WIRE_DETACH, 1));
    say(fixture, about(fixture, WIRE_DETACH, 1));
    assert_int_equal(ipccache_revoke(fixture->memory, 0, 0), IPCCACHE_ERR_TIMEOUT);
    struct wire_message ended;
    hear(fixture, &ended, sizeof(ended), NULL);
    assert_true(wire_is(ended.header, WIRE_ENDED));
    say(fixture, about(fixture, WIRE_IN_USE, 2));
    assert_int_equal(ipccache_revoke(fixture->memory, 0, 0), IPCCACHE_ERR_BUSY);
    say(fixture, about(fixture, WIRE_DETACH, 2));
    assert_int_equal(ipccache_revoke(fixture->memory, 0, 0), IPCCACHE_SUCCESS);
}

static struct ring ring;
static const struct fixture *_Atomic overtaking;

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
ssize_t __real_recvmsg(int fd, struct msghdr *message, int flags);
ssize_t __wrap_recvmsg(int fd, struct msghdr *message, int flags);

/* Once armed, attaches and detaches just after the owner has read the ring. */
ssize_t __wrap_recvmsg(int fd, struct msghdr *message, int flags)
{
    const struct fixture *fixture = atomic_exchange(&overtaking, NULL);
    if (fixture) {
        struct wire_message attach = about(fixture, WIRE_ATTACH, 2);
        struct wire_message detach = about(fixture, WIRE_DETACH, 2);
        (void)ring_put(&ring, &attach);
        (void)packet_send(fixture->fd, &detach, sizeof(detach), NULL);
    }
    return __real_recvmsg(fd, message, flags);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static void test_a_detach_on_the_socket_never_overtakes_its_attach_in_the_ring(void **state)
{
    struct fixture *fixture = *state;
    struct wire_message message = about(fixture, WIRE_ATTACH, 1);
    struct packet_fds fds;
    message.first = WIRE_WANTS_RING;
    say(fixture, message);
    hear(fixture, &message, sizeof(message), &fds);
    assert_int_equal(fds.count, 1);
    ring_accept(&ring, fds.fds[0]);
    packet_close_fds(&fds);
    overtaking = fixture;
    say(fixture, about(fixture, WIRE_DETACH, 1));
    while (overtaking)
        (void)clock_pause(CLOCK_NEVER);
    assert_int_equal(ipccache_revoke(fixture->memory, 0, 0), IPCCACHE_SUCCESS);
    assert_int_equal(ring.next, 1);
    ring_close(&ring);
}

static void test_a_holder_that_does_not_read_hears_of_every_end_later(void **state)
{
    enum {
        MANY = 3000
    };
    struct fixture *fixture = *state;
    for (uint64_t serial = 1; serial <= MANY; serial++)
        say(fixture, about(fixture, WIRE_ATTACH, serial));
    assert_int_equal(ipccache_revoke(fixture->memory, 0, 0), IPCCACHE_ERR_TIMEOUT);
    for (uint64_t serial = 1; serial <= MANY; serial++) {
        struct wire_message ended;
        hear(fixture, &ended, sizeof(ended), NULL);
        assert_int_equal(ended.serial, serial);
    }
}

static void test_what_is_not_understood_is_ignored(void **state)
{
    struct fixture *fixture = *state;
    struct wire_message message = about(fixture, WIRE_ATTACH, 1);
    send_bytes(fixture, &message, sizeof(message) - 1);
    message.header.major++;
    say(fixture, message);
    message.header = (struct wire_header){WIRE_MAJOR, 999};
    say(fixture, message);
    assert_int_equal(packet_send(fixture->fd, "x", 1, &(struct packet_fds){1, {STDERR_FILENO}}), 0);

    struct wire_message longer[2] = {about(fixture, WIRE_STATUS, 0)};
    static struct wire_report report;
    send_bytes(fixture, longer, sizeof(longer));
    hear(fixture, &report, sizeof(report), NULL);
    assert_int_equal(report.exported_bytes, SIZE);
    assert_int_equal(ipccache_revoke(fixture->memory, 0, 0), IPCCACHE_SUCCESS);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_memory_goes_only_to_one_who_proves_the_key),
        TEST(test_a_revoke_never_misses_an_attach_that_has_been_sent),
        TEST(test_only_the_detach_of_its_number_ends_an_attach),
        TEST(test_a_detach_on_the_socket_never_overtakes_its_attach_in_the_ring),
        TEST(test_a_holder_that_does_not_read_hears_of_every_end_later),
        TEST(test_what_is_not_understood_is_ignored),
    };
    return cmocka_run_group_tests(tests, scratch_make, scratch_remove);
}
