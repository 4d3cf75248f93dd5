/* The asking side of STATUS and TRIM. */
#include "ipc/survey.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/packet.h"
#include "base/process.h"
#include "ipc/dir.h"
#include "ipc/sweep.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>

struct asked {
    uint64_t id;
    int fd, pid;
};

struct survey {
    struct asked *asked;
    size_t count;
    int trim_pid, failure;
    uint32_t flags;
};

static void ask(uint64_t id, enum dir_file file, void *arg)
{
    struct survey *survey = arg;
    if (file != DIR_SOCKET || id == process_id() || survey->failure)
        return;
    struct asked asked = {.id = id, .fd = dir_connect(id)};
    if (asked.fd < 0 && errno != EAGAIN) { /* a full backlog is a silent process */
        survey->failure = dir_absent(errno) ? 0 : errno;
        return;
    }
    struct asked *grown = realloc(survey->asked, (survey->count + 1) * sizeof(*grown));
    if (!grown) {
        fd_close(asked.fd);
        survey->failure = ENOMEM;
        return;
    }
    if (asked.fd >= 0 && packet_peer(asked.fd, &asked.pid) == 0) {
        bool trim = survey->trim_pid != 0 && asked.pid == survey->trim_pid;
        struct wire_message question = {.header = wire_header(trim ? WIRE_TRIM : WIRE_STATUS),
                                        .first = trim ? 0 : survey->flags};
        (void)packet_send(asked.fd, &question, sizeof(question), NULL);
    }
    survey->asked = grown;
    survey->asked[survey->count++] = asked;
}

/* False if the process has gone meanwhile. */
static bool listen_to(const struct asked *asked, uint64_t deadline, struct survey_entry *entry)
{
    *entry = (struct survey_entry){.id = asked->id, .pid = asked->pid};
    if (asked->fd < 0 || !packet_wait(asked->fd, POLLIN, deadline))
        return true;
    struct wire_report *report = &entry->report;
    ssize_t size = packet_receive(asked->fd, report, sizeof(*report), NULL);
    entry->answered = size > 0 && wire_is(report->header, WIRE_REPORT) &&
                      (size_t)size >= offsetof(struct wire_report, rows) +
                                          report->row_count * sizeof(struct wire_row);
    report->name[WIRE_NAME_SIZE - 1] = '\0';
    if (!entry->answered)
        memset(report, 0, sizeof(*report));
    return size != 0;
}

ipccache_status_t survey_others(int timeout_ms, int trim_pid, uint32_t flags,
                                struct survey_entry **entries, size_t *count)
{
    ipccache_status_t status = dir_open();
    if (status != IPCCACHE_SUCCESS)
        return status;
    struct survey survey = {.trim_pid = trim_pid, .flags = flags};
    int failure = dir_scan(ask, &survey);
    failure = failure ? failure : survey.failure;
    *entries = failure ? NULL : calloc(survey.count + 1, sizeof(**entries));
    *count = 0;
    uint64_t deadline = clock_after((uint64_t)timeout_ms * CLOCK_MS);
    for (size_t i = 0; i < survey.count; i++) {
        if (*entries && listen_to(&survey.asked[i], deadline, &(*entries)[*count]))
            ++*count;
        fd_close(survey.asked[i].fd);
    }
    free(survey.asked);
    return *entries ? IPCCACHE_SUCCESS
                    : error_system(failure ? failure : ENOMEM, "cannot ask the processes");
}

ipccache_status_t survey_run(int timeout_ms, int trim_pid, struct survey_entry **entries,
                             size_t *count)
{
    ipccache_status_t status = dir_open();
    if (status != IPCCACHE_SUCCESS)
        return status;
    sweep_all();
    return survey_others(timeout_ms, trim_pid, 0, entries, count);
}
