/* Both ends of the channel between a test and one of its peers. */
#include "harness/peer.h"

#include "harness/expect.h"
#include "harness/kit.h"
#include "harness/scratch.h"
#include "harness/teardown.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <utlist.h>

struct peer {
    unsigned number;
    pid_t pid;
    int channel; /* -1 once it has ended */
    void *arg;   /* of the call under way */
    size_t size;
    struct peer *next;
};

/* A function travels as its distance from peer_serve, since each process has its own layout. */
struct command {
    uintptr_t function;
    size_t size;
};

static struct peer *peers;
static bool killed;

static bool send_all(int fd, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = send(fd, (const char *)bytes + done, size - done, MSG_NOSIGNAL);
        if (count < 0 && errno != EINTR)
            return false;
        done += count > 0 ? (size_t)count : 0;
    }
    return true;
}

static bool receive_all(int fd, void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = TEMP_FAILURE_RETRY(recv(fd, (char *)bytes + done, size - done, 0));
        if (count <= 0)
            return false;
        done += (size_t)count;
    }
    return true;
}

void peer_serve(void)
{
    struct surroundings surroundings;
    expect_zero(fcntl(SPAWN_CHANNEL, F_SETFD, FD_CLOEXEC));
    expect(receive_all(SPAWN_CHANNEL, &surroundings, sizeof(surroundings)));
    spawn_settle(&surroundings);
    if (!surroundings.no_vendor)
        kit_start();
    teardown_note_start(!surroundings.no_vendor);

    struct command command;
    while (receive_all(SPAWN_CHANNEL, &command, sizeof(command))) {
        /* One more byte goes back, so that a call with no argument has an answer too. */
        char *arg = calloc(1, command.size + 1);
        expect(arg && receive_all(SPAWN_CHANNEL, arg, command.size));
        ((peer_fn *)((uintptr_t)peer_serve + command.function))(arg);
        expect(send_all(SPAWN_CHANNEL, arg, command.size + 1));
        free(arg);
    }
}

struct peer *peer_start_in(const struct surroundings *surroundings)
{
    struct peer *peer = calloc(1, sizeof(*peer));
    int ends[2];
    expect(peer);
    expect_zero(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends));
    peer->number = peers ? peers->number + 1 : 1;
    struct path log = scratch_log(peer->number);
    peer->pid = spawn(&(struct spawn){
        .role = "--peer", .log = log.text, .channel = ends[1], .surroundings = *surroundings});
    if (peer->pid < 0)
        skip_test("this machine allows no pid namespace");
    close(ends[1]);
    peer->channel = ends[0];
    expect(send_all(peer->channel, surroundings, sizeof(*surroundings)));
    LL_PREPEND(peers, peer);
    return peer;
}

static int reap(struct peer *peer)
{
    int status = 0;
    eventually(waitpid(peer->pid, &status, WNOHANG) == peer->pid);
    close(peer->channel);
    peer->channel = -1;
    return status;
}

int peer_wait_exit(struct peer *peer)
{
    int status = reap(peer);
    if (!WIFEXITED(status))
        fail_test("peer %u died of signal %d", peer->number, WTERMSIG(status));
    if (WEXITSTATUS(status) == EXIT_SKIPPED)
        skip_test("a peer cannot run here");
    return WEXITSTATUS(status);
}

static _Noreturn void lose(struct peer *peer)
{
    fail_test("peer %u ended with status %d", peer->number, peer_wait_exit(peer));
}

void peer_send(struct peer *peer, peer_fn *fn, void *arg, size_t size)
{
    struct command command = {(uintptr_t)fn - (uintptr_t)peer_serve, size};
    expect(peer->channel >= 0);
    peer->arg = arg;
    peer->size = size;
    if (!send_all(peer->channel, &command, sizeof(command)) || !send_all(peer->channel, arg, size))
        lose(peer);
}

bool peer_answers_within(const struct peer *peer, int timeout_ms)
{
    struct pollfd channel = {.fd = peer->channel, .events = POLLIN};
    return TEMP_FAILURE_RETRY(poll(&channel, 1, timeout_ms)) == 1;
}

bool peer_done(struct peer *peer)
{
    return peer_answers_within(peer, 0);
}

bool peer_try_finish(struct peer *peer)
{
    char end;
    void *arg = peer->arg;
    peer->arg = NULL;
    return receive_all(peer->channel, arg, peer->size) && receive_all(peer->channel, &end, 1);
}

void peer_finish(struct peer *peer)
{
    /* Longer than the peer's own patience, whose report says more. */
    if (!peer_answers_within(peer, 2 * PATIENCE_MS))
        fail_test("peer %u does not answer", peer->number);
    if (!peer_try_finish(peer))
        lose(peer);
}

pid_t peer_pid(const struct peer *peer)
{
    return peer->pid;
}

void peer_stop(struct peer *peer)
{
    int status = 0;
    expect_zero(kill(peer->pid, SIGSTOP));
    eventually(waitpid(peer->pid, &status, WNOHANG | WUNTRACED) == peer->pid);
    expect(WIFSTOPPED(status));
}

void peer_continue(struct peer *peer)
{
    expect_zero(kill(peer->pid, SIGCONT));
}

void peer_kill(struct peer *peer)
{
    expect_zero(kill(peer->pid, SIGKILL));
    expect(WIFSIGNALED(reap(peer)));
    killed = true;
}

void peer_exit(struct peer *peer)
{
    expect_zero(shutdown(peer->channel, SHUT_WR));
    expect_zero(peer_wait_exit(peer));
}

const char *peer_output(const struct peer *peer)
{
    return scratch_read(scratch_log(peer ? peer->number : 0).text);
}

void peers_run(peer_fn *fn)
{
    for (struct peer *peer = peers; peer; peer = peer->next)
        if (peer->channel >= 0)
            peer_send(peer, fn, NULL, 0);
    for (struct peer *peer = peers; peer; peer = peer->next)
        if (peer->channel >= 0)
            peer_finish(peer);
}

void peers_exit(void)
{
    /* All at once, since leaving a real driver takes a while. */
    for (struct peer *peer = peers; peer; peer = peer->next)
        if (peer->channel >= 0)
            expect_zero(shutdown(peer->channel, SHUT_WR));
    for (struct peer *peer = peers; peer; peer = peer->next)
        if (peer->channel >= 0)
            expect_zero(peer_wait_exit(peer));
}

bool peers_were_killed(void)
{
    return killed;
}
