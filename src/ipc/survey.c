/* The asking side of STATUS and TRIM. */
#include "ipc/survey.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/packet.h"
#include "base/process.h"
#include "base/settings.h"
#include "ipc/dir.h"
#include "ipc/sweep.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>

enum {
    UNTRACKED_ANSWER_MS = 100, /* the least time that the others get to answer */
    UNTRACKED_PAUSES = 20      /* between two surveys */
};

struct survey {
    struct survey_entry *entries;
    size_t count, heard; /* those from `heard` on have been asked, and still have their fd */
    int timeout_ms, trim_pid, failure;
    uint32_t flags;
};

/* False if the process has gone meanwhile. */
static bool survey_receive(struct survey_entry *entry, bool with_listing, uint64_t deadline)
{
    if (entry->fd < 0 || !packet_wait(entry->fd, POLLIN, deadline))
        return true;
    struct wire_report *report = &entry->report;
    struct packet_fds fds = {0};
    ssize_t size = packet_receive(entry->fd, report, sizeof(*report), with_listing ? &fds : NULL);
    entry->answered = size > 0 && wire_is(report->header, WIRE_REPORT) &&
                      (size_t)size >= offsetof(struct wire_report, rows) +
                                          report->row_count * sizeof(struct wire_row);
    report->name[WIRE_NAME_SIZE - 1] = '\0';
    if (!entry->answered)
        memset(report, 0, sizeof(*report));
    else if (fds.count > 0)
        listing_from_fd(&entry->listing, fds.fds[0]);
    packet_close_fds(&fds);
    return size != 0;
}

static void survey_collect(struct survey *survey)
{
    uint64_t deadline = clock_after((uint64_t)survey->timeout_ms * CLOCK_MS);
    for (size_t i = survey->heard; i < survey->count; i++) {
        struct survey_entry *entry = &survey->entries[i];
        bool kept =
            !survey->failure && survey_receive(entry, survey->flags & WIRE_LISTING, deadline);
        fd_close(entry->fd);
        if (kept)
            memmove(&survey->entries[survey->heard++], entry, sizeof(*entry));
    }
    survey->count = survey->heard;
}

static bool survey_make_room(struct survey *survey)
{
    if (survey->count & (survey->count - 1)) /* the array is full only at powers of two */
        return true;
    struct survey_entry *grown =
        realloc(survey->entries, (survey->count ? 2 * survey->count : 1) * sizeof(*grown));
    if (grown)
        survey->entries = grown;
    return grown != NULL;
}

static void survey_ask(uint64_t id, enum dir_file file, void *arg)
{
    struct survey *survey = arg;
    if (file != DIR_SOCKET || id == process_id() || survey->failure)
        return;
    if ((survey->flags & WIRE_LISTING) && fd_room(2) < 2) /* one has to be left for a listing */
        survey_collect(survey);
    int fd = dir_connect(id);
    if (fd < 0 && errno == EMFILE && survey->heard < survey->count) {
        survey_collect(survey); /* there are more processes than fds, so they take turns */
        fd = dir_connect(id);
    }
    if (fd < 0 && errno != EAGAIN) { /* a full backlog is a silent process */
        survey->failure = dir_absent(errno) ? 0 : errno;
        return;
    }
    if (!survey_make_room(survey)) {
        fd_close(fd);
        survey->failure = ENOMEM;
        return;
    }
    struct survey_entry *entry = &survey->entries[survey->count++];
    memset(entry, 0, sizeof(*entry));
    entry->id = id;
    entry->fd = fd;
    if (fd >= 0 && packet_peer(fd, &entry->pid) == 0) {
        bool trim = survey->trim_pid != 0 && entry->pid == survey->trim_pid;
        struct wire_message request = {.header = wire_header(trim ? WIRE_TRIM : WIRE_STATUS),
                                       .first = trim ? 0 : survey->flags};
        (void)packet_send(fd, &request, sizeof(request), NULL);
    }
}

ipccache_status_t survey_others(int timeout_ms, int trim_pid, uint32_t flags,
                                struct survey_entry **entries, size_t *count)
{
    *entries = NULL;
    *count = 0;
    ipccache_status_t status = dir_open();
    if (status != IPCCACHE_SUCCESS)
        return status;
    struct survey survey = {.timeout_ms = timeout_ms, .trim_pid = trim_pid, .flags = flags};
    int failure = survey_make_room(&survey) ? dir_scan(survey_ask, &survey) : ENOMEM;
    survey.failure = failure ? failure : survey.failure;
    survey_collect(&survey);
    if (survey.failure) {
        for (size_t i = 0; i < survey.count; i++)
            free(survey.entries[i].listing.bytes);
        free(survey.entries);
        return error_system(survey.failure, "cannot ask the processes");
    }
    *entries = survey.entries;
    *count = survey.count;
    return IPCCACHE_SUCCESS;
}

ipccache_status_t survey_run(int timeout_ms, int trim_pid, uint32_t flags,
                             struct survey_entry **entries, size_t *count)
{
    ipccache_status_t status = dir_open();
    if (status != IPCCACHE_SUCCESS)
        return status;
    sweep_all();
    return survey_others(timeout_ms, trim_pid, flags, entries, count);
}

/* A process that has an untracked mapping, or else one that is silent, or NULL. */
static const struct survey_entry *survey_find_untracked(const struct survey_entry *entries,
                                                        size_t count)
{
    const struct survey_entry *found = NULL;
    for (const struct survey_entry *entry = entries; entry < entries + count; entry++) {
        if (!entry->answered && !found)
            found = entry;
        for (uint32_t i = 0; i < entry->report.row_count; i++)
            if (entry->report.rows[i].owner == 0 && entry->report.rows[i].mappings > 0)
                found = entry;
    }
    return found;
}

ipccache_status_t survey_await_no_untracked(uint64_t deadline)
{
    deadline = clock_earlier(deadline, clock_after(settings_get(SETTING_TIMEOUT)));
    for (;;) {
        struct survey_entry *entries;
        size_t count;
        int left_ms = clock_poll_timeout(clock_earlier(deadline, clock_after(CLOCK_SECOND)));
        ipccache_status_t status = survey_others(
            left_ms > UNTRACKED_ANSWER_MS ? left_ms : UNTRACKED_ANSWER_MS, 0, 0, &entries, &count);
        const struct survey_entry *found = count ? survey_find_untracked(entries, count) : NULL;
        int pid = found ? found->pid : 0;
        bool answered = found && found->answered;
        free(entries);
        if (!found)
            return status;
        for (int i = 0; i < UNTRACKED_PAUSES; i++)
            if (!clock_pause(deadline))
                return error_set(answered ? IPCCACHE_ERR_BUSY : IPCCACHE_ERR_TIMEOUT,
                                 "this process's files were missing from IPCCACHE_DIR for a while, "
                                 "so a holder may have mapped the memory untracked; process %d %s",
                                 pid, answered ? "has untracked mappings" : "does not answer");
    }
}
