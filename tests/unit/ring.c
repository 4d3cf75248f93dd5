/* The ring, and what an owner's segment tells a holder with no system call. */
#include "ipc/ring.h"
#include "ipc/page_writer.h"
#include "scratch.h"
#include "unit.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

struct ends {
    struct ring owner, holder;
};

static struct ends connect_ends(void)
{
    struct ends ends = {0};
    int pair[2];
    struct wire_message offer;
    struct packet_fds fds;
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair), 0);
    ring_offer(&ends.owner, pair[0]);
    assert_int_equal(packet_receive(pair[1], &offer, sizeof(offer), &fds), sizeof(offer));
    assert_true(wire_is(offer.header, WIRE_RING));
    assert_int_equal(fds.count, 1);
    assert_int_not_equal(ftruncate(fds.fds[0], 0), 0);
    ring_accept(&ends.holder, fds.fds[0]);
    packet_close_fds(&fds);
    close(pair[0]);
    close(pair[1]);
    return ends;
}

static bool put(struct ends *ends, uint64_t serial)
{
    return ring_put(&ends->holder,
                    &(struct wire_message){wire_header(WIRE_ATTACH), .serial = serial});
}

/* 0 for what is not an ATTACH. */
static uint64_t take(struct ends *ends)
{
    struct wire_message message;
    assert_true(ring_has_message(&ends->owner));
    ring_take(&ends->owner, &message);
    return wire_is(message.header, WIRE_ATTACH) ? message.serial : 0;
}

static void test_a_full_ring_refuses_and_loses_nothing(void **state)
{
    (void)state;
    struct ends ends = connect_ends();
    for (uint64_t serial = 1; serial <= RING_CELLS; serial++)
        assert_true(put(&ends, serial));
    assert_false(put(&ends, RING_CELLS + 1));
    assert_int_equal(take(&ends), 1);
    assert_true(put(&ends, RING_CELLS + 1));
    for (uint64_t serial = 2; serial <= RING_CELLS + 1; serial++)
        assert_int_equal(take(&ends), serial);
    assert_false(ring_has_message(&ends.owner));
    ring_close(&ends.owner);
    ring_close(&ends.holder);
}

static void test_an_attach_that_is_taken_early_is_given_once(void **state)
{
    (void)state;
    struct ends ends = connect_ends();
    struct wire_message attach;
    assert_true(put(&ends, 1) && put(&ends, 2) && put(&ends, 3));
    assert_true(ring_take_early(&ends.owner, 2, &attach));
    assert_int_equal(attach.serial, 2);
    assert_false(ring_take_early(&ends.owner, 2, &attach));
    assert_int_equal(take(&ends), 1);
    assert_int_equal(take(&ends), 0);
    assert_int_equal(take(&ends), 3);
    assert_false(ring_take_early(&ends.owner, 1, &attach));
    ring_close(&ends.owner);
    ring_close(&ends.holder);
}

static void test_a_file_that_could_shrink_or_is_short_is_no_ring(void **state)
{
    (void)state;
    for (int sealed = 0; sealed < 2; sealed++) {
        struct ring ring = {0};
        int fd = memfd_create("bad", MFD_ALLOW_SEALING);
        assert_int_equal(sealed ? fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) : ftruncate(fd, 4096), 0);
        ring_accept(&ring, fd);
        assert_null(ring.cells);
        close(fd);
    }
}

static struct page_writer writer;
static struct page_view view;
static const struct locator locator = {.tag = 11, .slot = 5, .stamp = 0x80000007};

static void *play_service_thread(void *hinted)
{
    page_show_life(&writer);
    if (!page_owner_is_alive(&view))
        return NULL;
    struct locator found;
    *(bool *)hinted = page_find_hint(&view, 42, &found) && found.tag == locator.tag &&
                      found.slot == locator.slot && found.stamp == locator.stamp &&
                      !page_find_hint(&view, 42 + PAGE_HINTS, &found);
    writer.master->tags[locator.slot]++; /* the slot has passed to another export */
    *(bool *)hinted &= !page_find_hint(&view, 42, &found);
    writer.master->tags[locator.slot]--;
    return hinted;
}

static void test_a_hint_holds_only_for_its_export_and_while_its_owner_lives(void **state)
{
    (void)state;
    assert_int_equal(dir_open(), IPCCACHE_SUCCESS);
    assert_int_equal(page_publish(&writer), 0);
    assert_int_equal(page_open(&view, writer.master->owner), 0);
    assert_int_equal(page_set(&writer, locator.slot, locator.tag), 0);
    page_set_hint(&writer, 42, &locator);
    pthread_t thread;
    void *shown;
    bool hinted = false;
    assert_int_equal(pthread_create(&thread, NULL, play_service_thread, &hinted), 0);
    assert_int_equal(pthread_join(thread, &shown), 0);
    if (!shown && (view.segment < 0 || !writer.master->life.futex))
        skip(); /* no System V memory, or no robust futexes, as under qemu-user */
    assert_true(hinted);
    assert_false(page_owner_is_alive(&view));
    assert_false(page_find_hint(&view, 42, &(struct locator){0}));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_full_ring_refuses_and_loses_nothing),
        cmocka_unit_test(test_an_attach_that_is_taken_early_is_given_once),
        cmocka_unit_test(test_a_file_that_could_shrink_or_is_short_is_no_ring),
        cmocka_unit_test(test_a_hint_holds_only_for_its_export_and_while_its_owner_lives),
    };
    return cmocka_run_group_tests(tests, scratch_make, scratch_remove);
}
