/* Formats log lines and hands them to stderr or the program's callbacks. */
#include "base/log.h"

#include "base/callbacks.h"
#include "base/fork.h"
#include "base/settings.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

enum {
    LINE_SIZE = 1024
};

/* Guards the callbacks, and the buffers, which are static to spare the caller's stack. Held while
 * a callback runs. Comes last in the lock order. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
FORK_ZEROES(lock);
static ipccache_log_fn log_callback; /* the one of ipccache_set_log */
static void *log_arg;
static struct callbacks added;

void log_sanitize(char *text)
{
    for (unsigned char *at = (unsigned char *)text; *at; at++) {
        if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0) /* C1 controls, in UTF-8 */
            at[0] = at[1] = '?';
        else if (*at < ' ' || *at == 0x7f)
            *at = '?';
    }
}

/* One write, so that the lines of many ranks do not mix. A closed pipe or a full file must not
 * kill the program, so a SIGPIPE or SIGXFSZ that the write raises is taken back. */
static void log_write_stderr(ipccache_log_level_t level, const char *message)
{
    static const char *const names[] = {"", "error", "warning", "info", "debug"};
    static char line[LINE_SIZE + 48];
    int length =
        snprintf(line, sizeof(line), "ipccache[%d] %s: %s\n", (int)getpid(), names[level], message);
    sigset_t signals;
    sigset_t before;
    sigemptyset(&signals);
    sigaddset(&signals, SIGPIPE);
    sigaddset(&signals, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &signals, &before);
    if (write(STDERR_FILENO, line, (size_t)length) < 0 && (errno == EPIPE || errno == EFBIG)) {
        int raised = errno == EPIPE ? SIGPIPE : SIGXFSZ;
        sigemptyset(&signals);
        sigaddset(&signals, raised);
        if (!sigismember(&before, raised))
            (void)sigtimedwait(&signals, NULL, &(struct timespec){0});
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

__attribute__((format(printf, 2, 0))) static void log_emit(ipccache_log_level_t level,
                                                           const char *format, va_list args)
{
    int saved_errno = errno;
    static char message[LINE_SIZE];
    pthread_mutex_lock(&lock);
    (void)vsnprintf(message, sizeof(message), format, args);
    log_sanitize(message);
    if (log_callback)
        log_callback(level, message, log_arg);
    for (const struct callback *at = added.first; at; at = at->next)
        ((ipccache_log_fn)at->function)(level, message, at->arg);
    if (!log_callback && !added.first)
        log_write_stderr(level, message);
    pthread_mutex_unlock(&lock);
    errno = saved_errno;
}

void log_line(ipccache_log_level_t level, const char *format, ...)
{
    if ((uint64_t)level > settings_get(SETTING_LOG))
        return;
    va_list args;
    va_start(args, format);
    log_emit(level, format, args);
    va_end(args);
}

void log_always(ipccache_log_level_t level, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    log_emit(level, format, args);
    va_end(args);
}

void log_set_callback(ipccache_log_fn callback, void *arg)
{
    pthread_mutex_lock(&lock);
    log_callback = callback;
    log_arg = arg;
    pthread_mutex_unlock(&lock);
}

ipccache_status_t log_add_callback(ipccache_log_fn callback, void *arg)
{
    pthread_mutex_lock(&lock);
    ipccache_status_t status = callbacks_add(&added, (callback_fn)callback, arg);
    pthread_mutex_unlock(&lock);
    return status;
}

ipccache_status_t log_remove_callback(ipccache_log_fn callback, void *arg)
{
    pthread_mutex_lock(&lock);
    ipccache_status_t status = callbacks_remove(&added, (callback_fn)callback, arg);
    pthread_mutex_unlock(&lock);
    return status;
}
