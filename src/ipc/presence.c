/* Keeping this process's files in IPCCACHE_DIR, against systemd's RemoveIPC and other cleaners. */
#include "ipc/presence.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/process.h"
#include "base/settings.h"
#include "ipc/instances.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#define CHECK_PERIOD CLOCK_SECOND

enum {
    LINKS_PER_CHECK = 256
};

struct listener {
    struct listener *next;
    int fd;
    ino_t inode;
    uid_t user; /* whom it serves, even if this process has changed its user since */
};

static struct {
    pthread_mutex_t lock;
    /* The last is the one in the directory. Those before it only have connections left to accept.
     */
    struct listener *listeners, *newest;
    bool blocked; /* a connection could not be accepted */
    int accepted; /* if not 0, an fd that is accepted but could not be added to the poller */
    struct page_writer page;
    struct presence_entry *links; /* the one that was checked longest ago comes first */
    size_t link_count;
    size_t links_to_repair; /* how many to check without a pause */
    uint64_t losses;        /* how often the socket or the page has been found missing */
    size_t holds;
    uint64_t check_due;
} presence;
FORK_ZEROES(presence);

static void presence_lock(void)
{
    pthread_mutex_lock(&presence.lock);
}

static void presence_unlock(void)
{
    pthread_mutex_unlock(&presence.lock);
}

/* ---- The socket ---- */

static int presence_add_listener(void)
{
    struct listener *listener = calloc(1, sizeof(*listener));
    if (!listener)
        return ENOMEM;
    listener->user = geteuid();
    listener->fd = dir_listen(&listener->inode);
    int failure = listener->fd < 0 ? errno : poller_add(POLLER_OWNER, listener->fd, NULL);
    if (failure) {
        dir_remove(process_id(), DIR_SOCKET);
        fd_close(listener->fd);
        free(listener);
        return failure;
    }
    /* Closing the old listener would tell the holders that wait in it that we have died. shutdown()
     * only refuses new connections, and wakes the service thread to accept the rest. */
    if (presence.newest)
        (void)shutdown(presence.newest->fd, SHUT_RD);
    LL_APPEND(presence.listeners, listener);
    presence.newest = listener;
    return 0;
}

/* Gives 0 if a connection is waiting, EAGAIN if none is, or another errno. */
static int listener_poll(const struct listener *listener)
{
    struct pollfd waiting = {.fd = listener->fd, .events = POLLIN};
    int ready = poll(&waiting, 1, 0);
    if (ready < 0)
        return errno;
    return ready ? 0 : EAGAIN;
}

/* A holder may map before it is accepted, and would take a closed connection for our death. So one
 * that there is no room for is left waiting. Gives EACCES for another user's, which is closed. */
static int listener_accept(const struct listener *listener, struct presence_peer *peer)
{
    int failure = presence.accepted ? 0 : listener_poll(listener);
    if (failure || !peer)
        return failure ? failure : ENOMEM;
    if (!presence.accepted) {
        if (fd_room(1) == 0)
            return EMFILE;
        int fd = FD_KEEP(accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));
        if (fd < 0)
            return errno == EINVAL ? EAGAIN : errno; /* EINVAL: it is shut down, and empty */
        presence.accepted = fd;
    }
    failure = channel_open_as(&peer->channel, presence.accepted, POLLER_OWNER, listener->user);
    if (failure == EACCES)
        fd_close(presence.accepted);
    if (!failure || failure == EACCES)
        presence.accepted = 0;
    return failure;
}

static void presence_set_blocked(int failure)
{
    bool blocked = failure && failure != EAGAIN;
    /* A connection that is left waiting would wake the service thread without end. */
    for (struct listener *at = presence.listeners; at && (blocked || presence.blocked);
         at = at->next)
        poller_change(POLLER_OWNER, at->fd, NULL, blocked ? 0 : EPOLLIN);
    if (blocked && failure != EBADF)
        log_warn_once("cannot accept a holder's connection (%s), so it has to wait",
                      failure == EMFILE ? "too many open files; raise ulimit -n"
                                        : "out of system resources");
    presence.blocked = blocked;
    page_set_full(&presence.page, blocked);
}

int presence_accept(struct presence_peer *peer)
{
    int failure = EAGAIN;
    presence_lock();
    for (struct listener *oldest; (oldest = presence.listeners) != NULL;) {
        failure = fd_are_lost() ? EBADF : listener_accept(oldest, peer);
        if (failure == EAGAIN && oldest != presence.newest) {
            poller_remove(POLLER_OWNER, oldest->fd);
            fd_close(oldest->fd);
            presence.listeners = oldest->next;
            free(oldest);
        } else if (failure != EACCES && failure != ECONNABORTED) {
            break;
        }
    }
    if (!failure)
        page_add_reader(&presence.page, &peer->reader);
    if (failure == EAGAIN)
        page_readers_are_known(&presence.page);
    presence_set_blocked(failure);
    presence_unlock();
    return failure;
}

void presence_peer_has_page(struct presence_peer *peer)
{
    presence_lock();
    page_reader_has_opened(&presence.page, &peer->reader);
    presence_unlock();
}

void presence_peer_close(struct presence_peer *peer)
{
    channel_close(&peer->channel);
    presence_lock();
    page_remove_reader(&presence.page, &peer->reader);
    presence_unlock();
}

/* ---- Making the files again ---- */

/* Looks at the next few links. Where one is missing the others may be too, so they follow at once.
 * A link that leads to another owner is left alone: a second copy of the library has written it. */
static void presence_check_links(void)
{
    for (size_t i = 0; i < LINKS_PER_CHECK && i < presence.link_count; i++) {
        struct presence_entry *entry = presence.links;
        DL_DELETE(presence.links, entry);
        DL_APPEND(presence.links, entry);
        presence.links_to_repair -= presence.links_to_repair > 0;
        if (dir_link_exists(entry->link_id))
            continue;
        entry->missing = true;
        if (dir_link_write(entry->link_id, &entry->locator) == 0)
            presence.links_to_repair = presence.link_count - 1;
    }
}

static void presence_count_loss(void)
{
    presence.losses++;
    presence.links_to_repair = presence.link_count;
    log_info("this process's files are no longer in IPCCACHE_DIR; making them again");
}

static ipccache_status_t presence_repair_socket(void)
{
    if (process_exiting)
        return gate_closed_error();
    if (fd_are_lost())
        return fd_lost_error();
    if (presence.newest && dir_is_intact(DIR_SOCKET, presence.newest->inode, 0))
        return IPCCACHE_SUCCESS;
    if (presence.newest)
        presence_count_loss();
    ipccache_status_t status = dir_open();
    int failure = status == IPCCACHE_SUCCESS ? presence_add_listener() : 0;
    return failure ? dir_write_error(failure, "a socket") : status;
}

static ipccache_status_t presence_repair(bool with_page)
{
    uint64_t losses = presence.losses;
    ipccache_status_t status = presence_repair_socket();
    if (status == IPCCACHE_SUCCESS && with_page && !page_is_intact(&presence.page)) {
        if (presence.page.files && presence.losses == losses)
            presence_count_loss();
        int failure = page_publish(&presence.page);
        status = failure ? dir_write_error(failure, "the liveness page") : IPCCACHE_SUCCESS;
        if (presence.listeners == presence.newest && !presence.accepted &&
            listener_poll(presence.newest) == EAGAIN)
            page_readers_are_known(&presence.page);
    }
    if (status == IPCCACHE_SUCCESS && presence.losses != losses) {
        presence_check_links();
        poller_wake();
    }
    return status;
}

ipccache_status_t presence_listen(void)
{
    presence_lock();
    ipccache_status_t status = presence_repair(false);
    presence_unlock();
    return status;
}

void presence_check(void)
{
    presence_lock();
    error_mute(true);
    if (settings_get(SETTING_TRACK))
        (void)presence_repair(presence.page.files != NULL);
    error_mute(false);
    presence_unlock();
}

ipccache_status_t presence_explain_absence(uint32_t mark, uint64_t link_id, bool self_contained)
{
    if (dir_former_mark() && (link_id || mark == dir_former_mark()))
        return error_set(
            IPCCACHE_ERR_ACCESS,
            "the owner is not in IPCCACHE_DIR, but may be in the one that this process "
            "left when it changed its user; do that before the first call");
    if (dir_mark() != 0)
        return IPCCACHE_SUCCESS;
    if (self_contained && !(link_id ? dir_peek_link(link_id) : mark && mark == dir_peek_mark()))
        return IPCCACHE_SUCCESS;
    ipccache_status_t status = dir_open();
    if (status == IPCCACHE_SUCCESS)
        return status;
    return error_driver(status == IPCCACHE_ERR_DRIVER ? IPCCACHE_ERR_UNREACHABLE : status,
                        error_last()->code, "this memory needs a link to its owner: %s",
                        error_last()->text);
}

static void presence_add_hold(void)
{
    /* A check that is still to come keeps the service thread's timer running. */
    if (presence.holds++ == 0 && presence.check_due == 0)
        poller_wake();
}

void presence_hold(void)
{
    presence_lock();
    presence_add_hold();
    presence_unlock();
}

void presence_release(void)
{
    presence_lock();
    presence.holds--;
    presence_unlock();
}

uint64_t presence_serve(uint64_t now)
{
    presence_lock();
    page_show_life(&presence.page);
    if (presence.holds == 0 || process_exiting) {
        presence.check_due = 0;
    } else if (now >= presence.check_due || presence.links_to_repair > 0) {
        bool present = presence_repair(presence.page.files != NULL) == IPCCACHE_SUCCESS;
        if (present)
            presence_check_links();
        else if (!process_exiting)
            dir_warn_untracked();
        if (!present || presence.link_count == 0)
            presence.links_to_repair = 0;
        presence.check_due = presence.links_to_repair > 0 ? now : now + CHECK_PERIOD;
    }
    uint64_t due = presence.check_due ? presence.check_due : CLOCK_NEVER;
    presence_unlock();
    return due;
}

bool presence_remove(void)
{
    if (!process_lock_for_exit(&presence.lock))
        return false;
    for (const struct presence_entry *entry = presence.links; entry; entry = entry->next)
        (void)dir_link_remove(entry->link_id, process_id(), entry->locator.tag);
    if (presence.newest) {
        dir_remove(process_id(), DIR_PAGE);
        dir_remove(process_id(), DIR_SOCKET);
    }
    presence_unlock();
    return true;
}

/* ---- Exports ---- */

static ipccache_status_t presence_do_without(struct presence_entry *entry, ipccache_status_t status)
{
    if (process_exiting)
        return status;
    entry->missing = dir_mark() != 0;
    if (entry->self_contained) {
        dir_warn_untracked();
        return IPCCACHE_SUCCESS;
    }
    const struct error *error = error_last();
    return error_driver(status, error->code, "holders of this memory need a link to its owner: %s",
                        error->text);
}

ipccache_status_t presence_publish(struct presence_entry *entry, struct descriptor *descriptor)
{
    entry->self_contained = descriptor->head.flags & DESCRIPTOR_SELF_CONTAINED;
    if (!settings_get(SETTING_TRACK))
        return entry->self_contained
                   ? IPCCACHE_SUCCESS
                   : error_set(IPCCACHE_ERR_UNSUPPORTED,
                               "holders of this memory need a link to its owner, which "
                               "IPCCACHE_TRACK=n rules out");
    uint64_t tag = descriptor_tag(descriptor->head.key);
    presence_lock();
    bool intact = !process_exiting && page_seems_intact(&presence.page) &&
                  dir_is_intact(DIR_SOCKET, presence.newest->inode, 0);
    ipccache_status_t status = intact ? IPCCACHE_SUCCESS : presence_repair(true);
    int failure = status == IPCCACHE_SUCCESS ? page_set(&presence.page, descriptor->slot, tag) : 0;
    if (failure)
        status = dir_write_error(failure, "the liveness page");
    if (status == IPCCACHE_SUCCESS) {
        entry->locator = (struct locator){process_id(), tag, descriptor->slot, descriptor->stamp};
        entry->losses = presence.losses;
        descriptor->head.flags |= DESCRIPTOR_TRACKED;
        presence_add_hold();
    }
    descriptor->dir_mark = dir_mark();
    presence_unlock();
    return status == IPCCACHE_SUCCESS ? status : presence_do_without(entry, status);
}

ipccache_status_t presence_publish_link(struct presence_entry *entry, struct hash128 handle_key)
{
    if (!entry->locator.owner)
        return IPCCACHE_SUCCESS;
    uint64_t id = dir_link_id(handle_key);
    presence_lock();
    int failure = process_exiting ? 0 : dir_link_write(id, &entry->locator);
    ipccache_status_t status = process_exiting ? gate_closed_error() : IPCCACHE_SUCCESS;
    if (failure)
        status = presence_do_without(entry, dir_write_error(failure, "a handle's link"));
    if (status == IPCCACHE_SUCCESS) { /* a link that could not be written is tried at each check */
        entry->link_id = id;
        if (!instances_are_several())
            page_set_hint(&presence.page, id, &entry->locator);
        DL_APPEND(presence.links, entry);
        presence.link_count++;
    }
    presence_unlock();
    return status;
}

ipccache_status_t presence_publish_further_link(const struct presence_entry *entry,
                                                struct presence_entry *link, struct hash128 key)
{
    link->locator = entry->locator;
    link->self_contained = true;
    return presence_publish_link(link, key);
}

static void presence_remove_link(struct presence_entry *entry)
{
    if (!entry->link_id)
        return;
    entry->missing |= dir_link_remove(entry->link_id, process_id(), entry->locator.tag) == ENOENT;
    DL_DELETE(presence.links, entry);
    presence.link_count--;
}

void presence_withdraw(struct presence_entry *entry)
{
    if (!entry->locator.owner)
        return;
    presence_lock();
    page_clear(&presence.page, entry->locator.slot);
    presence.holds--;
    presence_remove_link(entry);
    presence_unlock();
}

void presence_withdraw_further_link(struct presence_entry *entry, struct presence_entry *link)
{
    presence_lock();
    presence_remove_link(link);
    entry->missing |= link->missing;
    presence_unlock();
}

void presence_withdraw_hints(void)
{
    presence_lock();
    for (const struct presence_entry *entry = presence.links; entry; entry = entry->next)
        page_clear_hint(&presence.page, entry->link_id);
    presence_unlock();
}

bool presence_was_missing(const struct presence_entry *entry)
{
    presence_lock();
    bool missing = entry->missing || (entry->locator.owner && entry->losses != presence.losses);
    presence_unlock();
    return missing;
}
