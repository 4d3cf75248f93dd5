/* Reads the library's counters and /proc/self. */
#include "harness/inspect.h"

#include "harness/expect.h"
#include "harness/scratch.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

ipccache_stats_t stats(void)
{
    ipccache_stats_t now;
    expect_ok(ipccache_stats(&now, sizeof(now)));
    return now;
}

unsigned count_fds(const char *part)
{
    DIR *fds = opendir("/proc/self/fd");
    expect(fds);
    unsigned count = 0;
    for (const struct dirent *entry; (entry = readdir(fds));) {
        struct path target = {{0}};
        if (readlinkat(dirfd(fds), entry->d_name, target.text, sizeof(target.text) - 1) > 0 &&
            strtol(entry->d_name, NULL, 10) != dirfd(fds))
            count += strstr(target.text, part) != NULL;
    }
    closedir(fds);
    return count;
}

unsigned count_library_fds(void)
{
    return count_fds("/memfd:ipccache") + count_fds(scratch_path("ipccache").text);
}

unsigned count_occurrences(const char *text, const char *part)
{
    unsigned count = 0;
    for (; (text = strstr(text, part)); text += strlen(part))
        count++;
    return count;
}

unsigned count_maps(const char *part)
{
    return count_occurrences(scratch_read("/proc/self/maps"), part);
}

struct thread_census library_threads(void)
{
    static const char switches[] = "ctxt_switches:";
    struct thread_census census = {0};
    DIR *tasks = opendir("/proc/self/task");
    expect(tasks);
    for (const struct dirent *entry; (entry = readdir(tasks));) {
        const char *status = scratch_read(path_of("/proc/self/task/%s/status", entry->d_name).text);
        if (entry->d_name[0] == '.' || !strstr(status, "Name:\tipc"))
            continue;
        census.count++;
        census.closing += strstr(status, "Name:\tipccache-close") != NULL;
        census.opening += strstr(status, "Name:\tipccache-open") != NULL;
        census.polling += strstr(status, "Name:\tipccache-poll") != NULL;
        census.asleep += strstr(status, "State:\tS") != NULL;
        while ((status = strstr(status, switches))) {
            status += strlen(switches);
            census.wakes += strtoul(status, NULL, 10);
        }
    }
    closedir(tasks);
    return census;
}

/* Two counts that agree show that no thread woke another meanwhile. */
bool library_is_at_rest(void)
{
    struct thread_census first = library_threads();
    struct thread_census second = library_threads();
    return first.asleep == first.count && second.asleep == second.count &&
           first.wakes == second.wakes;
}

const char *ps_output_within(const char *timeout)
{
    static char text[8192];
    /* NOLINTNEXTLINE(cert-env33-c): a fixed command */
    FILE *output = popen(path_of("exec '%s' ps --timeout %s", CLI_PATH, timeout).text, "re");
    expect(output);
    text[fread(text, 1, sizeof(text) - 1, output)] = '\0';
    expect_zero(pclose(output));
    return text;
}

const char *ps_output(void)
{
    return ps_output_within("30s");
}
