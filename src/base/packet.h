/* One packet, with its file descriptors, on a connected socket. None of these raises SIGPIPE. */
#ifndef IPCCACHE_BASE_PACKET_H
#define IPCCACHE_BASE_PACKET_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum {
    PACKET_MAX_FDS = 32
};

struct packet_fds {
    int count;
    int fds[PACKET_MAX_FDS];
};

/* Gives 0 or an errno, EAGAIN for a full socket. fds may be NULL. */
int packet_send(int fd, const void *bytes, size_t size, const struct packet_fds *fds);
/* Gives the size read, 0 if the peer has gone, or -1 and errno. With fds NULL, any that came are
 * dropped; else they are registered, and EMFILE means that they did not all fit. */
ssize_t packet_receive(int fd, void *bytes, size_t size, struct packet_fds *fds);
void packet_close_fds(struct packet_fds *fds);
/* Waits for POLLIN or POLLOUT, or for the peer to go. False once the deadline has passed. */
bool packet_wait(int fd, short events, uint64_t deadline);
/* Gives 0 or an errno; EACCES if the peer is another user. *pid is 0 if it cannot be seen. */
int packet_peer(int fd, int *pid);
/* The same, but also allows `user`. */
int packet_peer_of(int fd, uid_t user, int *pid);

#endif
