/* A test's peers: children that are executed anew, and whose failures and hangs fail the test. */
#include "harness/peer.h"

#include "harness/expect.h"
#include "harness/kit.h"
#include "harness/scratch.h"
#include "harness/teardown.h"
#include "tools/child.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#include <utlist.h>

struct peer {
    unsigned number;
    struct child child; /* whose channel is -1 once it has ended */
    struct peer *next;
};

static struct peer *peers;
static bool killed;

void peer_serve(void)
{
    struct surroundings surroundings;
    expect_zero(fcntl(SPAWN_CHANNEL, F_SETFD, FD_CLOEXEC));
    expect_eq(
        TEMP_FAILURE_RETRY(recv(SPAWN_CHANNEL, &surroundings, sizeof(surroundings), MSG_WAITALL)),
        sizeof(surroundings));
    spawn_settle(&surroundings);
    if (!surroundings.no_vendor)
        kit_start();
    teardown_note_start(!surroundings.no_vendor);
    child_serve(SPAWN_CHANNEL);
}

struct peer *peer_start_in(const struct surroundings *surroundings)
{
    struct peer *peer = calloc(1, sizeof(*peer));
    int ends[2];
    expect(peer);
    expect_zero(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends));
    peer->number = peers ? peers->number + 1 : 1;
    struct path log = scratch_log(peer->number);
    peer->child.pid = spawn(&(struct spawn){
        .role = "--peer", .log = log.text, .channel = ends[1], .surroundings = *surroundings});
    if (peer->child.pid < 0)
        skip_test("this machine allows no pid namespace");
    close(ends[1]);
    peer->child.channel = ends[0];
    expect_eq(send(ends[0], surroundings, sizeof(*surroundings), MSG_NOSIGNAL),
              sizeof(*surroundings));
    LL_PREPEND(peers, peer);
    return peer;
}

static int peer_reap(struct peer *peer)
{
    int status = 0;
    eventually(waitpid(peer->child.pid, &status, WNOHANG) == peer->child.pid);
    close(peer->child.channel);
    peer->child.channel = -1;
    return status;
}

int peer_wait_exit(struct peer *peer)
{
    int status = peer_reap(peer);
    if (!WIFEXITED(status))
        fail_test("peer %u died of signal %d", peer->number, WTERMSIG(status));
    if (WEXITSTATUS(status) == EXIT_SKIPPED)
        skip_test("a peer cannot run here");
    return WEXITSTATUS(status);
}

static _Noreturn void peer_fail(struct peer *peer)
{
    fail_test("peer %u ended with status %d", peer->number, peer_wait_exit(peer));
}

void peer_send(struct peer *peer, peer_fn *fn, void *arg, size_t size)
{
    expect(peer->child.channel >= 0);
    if (!child_begin(&peer->child, fn, arg, size))
        peer_fail(peer);
}

bool peer_answers_within(const struct peer *peer, int timeout_ms)
{
    struct pollfd channel = {.fd = peer->child.channel, .events = POLLIN};
    return TEMP_FAILURE_RETRY(poll(&channel, 1, timeout_ms)) == 1;
}

bool peer_done(struct peer *peer)
{
    return peer_answers_within(peer, 0);
}

bool peer_try_finish(struct peer *peer)
{
    return child_finish(&peer->child);
}

void peer_finish(struct peer *peer)
{
    /* The peer's own timeout should come first, since its message says more. */
    if (!peer_answers_within(peer, 2 * PATIENCE_MS))
        fail_test("peer %u does not answer", peer->number);
    if (!peer_try_finish(peer))
        peer_fail(peer);
}

pid_t peer_pid(const struct peer *peer)
{
    return peer->child.pid;
}

void peer_need_pidfds(const struct peer *peer)
{
    int process = (int)syscall(SYS_pidfd_open, peer_pid(peer), 0);
    if (process < 0 || (syscall(SYS_pidfd_getfd, process, -1, 0) < 0 && errno != EBADF))
        skip_test("this machine does not allow pidfd_getfd");
    close(process);
}

void peer_stop(struct peer *peer)
{
    int status = 0;
    expect_zero(kill(peer->child.pid, SIGSTOP));
    eventually(waitpid(peer->child.pid, &status, WNOHANG | WUNTRACED) == peer->child.pid);
    expect(WIFSTOPPED(status));
}

void peer_continue(struct peer *peer)
{
    expect_zero(kill(peer->child.pid, SIGCONT));
}

void peer_kill(struct peer *peer)
{
    expect_zero(kill(peer->child.pid, SIGKILL));
    expect(WIFSIGNALED(peer_reap(peer)));
    killed = true;
}

void peer_exit(struct peer *peer)
{
    expect_zero(shutdown(peer->child.channel, SHUT_WR));
    expect_zero(peer_wait_exit(peer));
}

const char *peer_output(const struct peer *peer)
{
    return scratch_read(scratch_log(peer ? peer->number : 0).text);
}

void peers_run(peer_fn *fn)
{
    for (struct peer *peer = peers; peer; peer = peer->next)
        if (peer->child.channel >= 0)
            peer_send(peer, fn, NULL, 0);
    for (struct peer *peer = peers; peer; peer = peer->next)
        if (peer->child.channel >= 0)
            peer_finish(peer);
}

void peers_exit(void)
{
    /* All at once, since leaving a real driver takes a while. */
    for (struct peer *peer = peers; peer; peer = peer->next)
        if (peer->child.channel >= 0)
            expect_zero(shutdown(peer->child.channel, SHUT_WR));
    for (struct peer *peer = peers; peer; peer = peer->next)
        if (peer->child.channel >= 0)
            expect_zero(peer_wait_exit(peer));
}

bool peers_were_killed(void)
{
    return killed;
}
