/* Collecting events on a kernel whose epoll_wait overlooks some. */
#include "ipc/poller.h"
#include "unit.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

static int oversights;

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved
int epoll_wait(int set, struct epoll_event *events, int most, int timeout_ms)
{
    if (oversights == 0)
        return epoll_pwait(set, events, most, timeout_ms, NULL);
    oversights--;
    return 0;
}

/* A revoke takes "none" to mean that no holder's attach is unread. */
static void test_none_is_given_only_when_none_is_ready(void **state)
{
    (void)state;
    int fd = eventfd(0, EFD_CLOEXEC);
    void *ready[POLLER_BATCH];
    assert_int_equal(poller_open(), IPCCACHE_SUCCESS);
    assert_int_equal(poller_add(POLLER_OWNER, fd, &fd), 0);
    assert_int_equal(poller_collect(POLLER_OWNER, ready), 0);

    assert_int_equal(eventfd_write(fd, 1), 0);
    oversights = 3;
    assert_int_equal(poller_collect(POLLER_OWNER, ready), 1);
    assert_ptr_equal(ready[0], &fd);
    assert_int_equal(oversights, 0);
    close(fd);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_none_is_given_only_when_none_is_ready),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
