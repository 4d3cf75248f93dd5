/* A process lists the command line that it had at the library's start, up to a limit. /proc has all
 * of it, with any title set since, and also has it for release 1.0 and for a silent process. */
#include "tools/ps/command_lines.h"

#include "ipc/command_line.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    LEAST_WAIT_MS = 1000
};

/* Reading a command line blocks while that process hangs in a driver with its memory map locked.
 * So a thread reads them, and this is never freed. */
static struct {
    size_t count;
    struct line {
        unsigned pid;
        char *_Atomic text;
    } * lines;
} reading;

/* NULL if it cannot be read. */
static char *command_line_of(unsigned pid)
{
    char path[32];
    snprintf(path, sizeof(path), "/proc/%u/cmdline", pid);
    FILE *file = fopen(path, "re");
    if (!file)
        return NULL;
    char *text = NULL;
    size_t size = 0;
    for (size_t room = BUFSIZ;; room *= 2) {
        if (!(text = realloc(text, room + 1)))
            die("out of memory");
        size += fread(text + size, 1, room - size, file);
        if (size < room)
            break;
    }
    fclose(file);
    command_line_join(text, size);
    return text;
}

static void *command_lines_read(void *arg)
{
    for (size_t i = 0; i < reading.count; i++)
        if (reading.lines[i].pid)
            reading.lines[i].text = command_line_of(reading.lines[i].pid);
    return arg;
}

/* In another pid namespace's /proc, our pids are those of strangers. */
static bool proc_has_our_pids(void)
{
    char self[16] = "";
    return readlink("/proc/self", self, sizeof(self) - 1) > 0 && strtol(self, NULL, 10) == getpid();
}

void command_lines_refresh(struct accounts *accounts, unsigned timeout_ms)
{
    reading.count = accounts->party_count;
    reading.lines = allocate(reading.count, sizeof(*reading.lines));
    for (size_t i = 0; i < reading.count; i++)
        reading.lines[i].pid = accounts->parties[i].entry ? accounts->parties[i].pid : 0;
    pthread_t thread;
    if (!proc_has_our_pids() || pthread_create(&thread, NULL, command_lines_read, NULL) != 0)
        return;
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += ((time_t)timeout_ms + LEAST_WAIT_MS) / 1000;
    if (pthread_timedjoin_np(thread, NULL, &deadline) != 0)
        pthread_detach(thread);
    for (size_t i = 0; i < reading.count; i++) {
        const char *text = reading.lines[i].text;
        if (text && text[0])
            accounts->parties[i].command = text;
    }
}
