/* This process's files in IPCCACHE_DIR: made on first need, made again if something deletes them
 * (systemd's RemoveIPC, a cleaner of old files), and removed at exit. */
#include "base/fd.h"
#include "base/log.h"
#include "base/process.h"
#include "base/settings.h"
#include "export/internal.h"

#include <errno.h>

#define CHECK_PERIOD CLOCK_SECOND

static ipccache_status_t dir_failure(int failure, const char *what)
{
    char path[PATH_MAX];
    settings_dir(path);
    return error_system(failure, "cannot write %s in IPCCACHE_DIR %.200s", what, path);
}

static ipccache_status_t listen_anew(void)
{
    int fd = dir_listen();
    int failure = fd < 0 ? errno : poller_add(POLLER_OWNER, fd, &exports.listener);
    if (failure) {
        dir_remove(process_id(), DIR_SOCKET);
        fd_close(fd);
        return dir_failure(failure, "a socket");
    }
    if (exports.listening) {
        (void)holders_accept();
        poller_remove(POLLER_OWNER, exports.listener);
        fd_close(exports.listener);
    }
    exports.listener = fd;
    exports.listening = true;
    return IPCCACHE_SUCCESS;
}

static int write_link(const struct record *record)
{
    return dir_link_write(
        dir_link_id(record->handle_key),
        &(struct locator){process_id(), descriptor_tag(record->key), record->slot, record->stamp});
}

static void drop_deleted_pages(void)
{
    if (!exports.pages || !exports.pages->older)
        return;
    (void)holders_accept();
    page_drop_unread(exports.pages, holders_may_read);
}

static ipccache_status_t ensure(bool with_page)
{
    if (process_exiting)
        return gate_closed_error();
    if (fd_are_lost())
        return fd_lost_error();
    ipccache_status_t status = dir_open();
    bool lost =
        status == IPCCACHE_SUCCESS && (!exports.listening || !dir_has(process_id(), DIR_SOCKET));
    if (lost)
        status = listen_anew();
    if (status != IPCCACHE_SUCCESS || !with_page ||
        (!lost && exports.pages && dir_has(process_id(), DIR_PAGE)))
        return status;

    if (exports.pages)
        log_info("this process's files have been deleted from IPCCACHE_DIR; making them again");
    int failure =
        exports.pages && dir_has(process_id(), DIR_PAGE) ? 0 : page_publish(&exports.pages);
    for (struct record *record = exports.by_handle; record && !failure; record = record->hh.next)
        failure = record->tracked ? write_link(record) : 0;
    drop_deleted_pages();
    return failure ? dir_failure(failure, "the liveness page") : IPCCACHE_SUCCESS;
}

ipccache_status_t export_listen(void)
{
    if (exports.listening)
        return IPCCACHE_SUCCESS;
    exports_lock();
    ipccache_status_t status = ensure(false);
    exports_unlock();
    return status;
}

static ipccache_status_t untracked(const struct record *record, ipccache_status_t status)
{
    if (process_exiting)
        return status;
    if (record->share.self_contained) {
        dir_warn_untracked();
        return IPCCACHE_SUCCESS;
    }
    const struct error *error = error_last();
    return error_driver(status, error->code, "holders of this memory need a link to its owner: %s",
                        error->text);
}

ipccache_status_t presence_add(struct record *record)
{
    if (!settings_get(SETTING_TRACK))
        return record->share.self_contained
                   ? IPCCACHE_SUCCESS
                   : error_set(IPCCACHE_ERR_UNSUPPORTED,
                               "holders of this memory need a link to its owner, which "
                               "IPCCACHE_TRACK=n rules out");
    ipccache_status_t status = ensure(true);
    if (status != IPCCACHE_SUCCESS)
        return untracked(record, status);
    int failure = page_set(exports.pages, record->slot, descriptor_tag(record->key));
    if (failure)
        return untracked(record, dir_failure(failure, "the liveness page"));
    record->tracked = true;
    return IPCCACHE_SUCCESS;
}

ipccache_status_t presence_add_link(const struct record *record)
{
    if (process_exiting)
        return gate_closed_error();
    int failure = record->tracked ? write_link(record) : 0;
    return failure ? untracked(record, dir_failure(failure, "a handle's link")) : IPCCACHE_SUCCESS;
}

static void remove_link(const struct record *record)
{
    if (record->tracked && (record->flags & RECORD_NATIVE))
        dir_link_remove(dir_link_id(record->handle_key), process_id(), descriptor_tag(record->key));
}

void presence_remove(const struct record *record)
{
    if (record->tracked)
        page_clear(exports.pages, record->slot);
    remove_link(record);
}

uint64_t presence_serve(uint64_t now)
{
    if (!exports.pages || exports_live() == 0 || process_exiting)
        return CLOCK_NEVER;
    if (now >= exports.check_due) {
        if (ensure(true) != IPCCACHE_SUCCESS && !process_exiting)
            dir_warn_untracked();
        drop_deleted_pages();
        exports.check_due = now + CHECK_PERIOD;
    }
    return exports.check_due;
}

bool export_begin_exit(void)
{
    if (!process_lock_for_exit(&exports.lock))
        return false; /* they are left to be swept */
    if (exports.listening) {
        for (const struct record *record = exports.by_handle; record; record = record->hh.next)
            remove_link(record);
        dir_remove(process_id(), DIR_PAGE);
        dir_remove(process_id(), DIR_SOCKET);
    }
    pthread_mutex_unlock(&exports.lock);
    return true;
}
