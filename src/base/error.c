/* The last failure lives behind a pthread key, to keep the library's thread-local block tiny. */
#include "base/error.h"

#include "base/fd.h"
#include "base/log.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

static pthread_once_t key_once = PTHREAD_ONCE_INIT;
static pthread_key_t key, mute_key;
static bool have_key;

static const struct error no_error = {0, ""};
/* Stands in the key of a thread that had no memory for an error of its own. */
static const struct error lost_error = {ENOMEM, "out of host memory"};

static void free_error(void *error)
{
    if (error != &lost_error)
        free(error);
}

static void make_key(void)
{
    have_key =
        pthread_key_create(&key, free_error) == 0 && pthread_key_create(&mute_key, NULL) == 0;
}

const struct error *error_last(void)
{
    pthread_once(&key_once, make_key);
    const struct error *error = have_key ? pthread_getspecific(key) : &lost_error;
    return error ? error : &no_error;
}

static struct error *writable_error(void)
{
    const struct error *last = error_last();
    if (last != &no_error && last != &lost_error)
        return (struct error *)last;
    struct error *error = have_key ? malloc(sizeof(*error)) : NULL;
    if (error && pthread_setspecific(key, error) == 0) {
        *error = *last;
        return error;
    }
    free(error);
    if (have_key)
        (void)pthread_setspecific(key, &lost_error);
    return NULL;
}

void error_restore(const struct error *saved)
{
    struct error *error = writable_error();
    if (error)
        *error = *saved;
}

void error_mute(bool muted)
{
    pthread_once(&key_once, make_key);
    if (have_key)
        (void)pthread_setspecific(mute_key, muted ? &mute_key : NULL);
}

/* Formats aside first, because an argument may be the previous text. */
__attribute__((format(printf, 3, 0))) static void record(int code, const char *suffix,
                                                         const char *format, va_list args)
{
    pthread_once(&key_once, make_key);
    if (!have_key || pthread_getspecific(mute_key))
        return;
    struct error error = {.code = code};
    (void)vsnprintf(error.text, sizeof(error.text), format, args);
    strncat(error.text, suffix, sizeof(error.text) - 1 - strlen(error.text));
    log_sanitize(error.text);
    error_restore(&error);
}

ipccache_status_t error_set(ipccache_status_t status, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    record(0, "", format, args);
    va_end(args);
    return status;
}

ipccache_status_t error_driver(ipccache_status_t status, int code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    record(code, "", format, args);
    va_end(args);
    return status;
}

static ipccache_status_t errno_status(int code)
{
    switch (code) {
    case EMFILE:
    case ENFILE:
    case ENOMEM:
    case ENOBUFS:
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
    case EAGAIN:
    case ETOOMANYREFS:
        return IPCCACHE_ERR_NO_RESOURCES;
    case EACCES:
    case EPERM:
    case EROFS:
        return IPCCACHE_ERR_ACCESS;
    default:
        return IPCCACHE_ERR_DRIVER;
    }
}

ipccache_status_t error_system(int code, const char *format, ...)
{
    char buffer[96];
    char suffix[224];
    const char *text = strerror_r(code, buffer, sizeof(buffer));
    struct rlimit files;
    if (code == EMFILE && getrlimit(RLIMIT_NOFILE, &files) == 0)
        (void)snprintf(suffix, sizeof(suffix),
                       ": %s (RLIMIT_NOFILE is %llu, of which %d are left to the program); "
                       "raise ulimit -n",
                       text, (unsigned long long)files.rlim_cur, FD_SPARE);
    else
        (void)snprintf(suffix, sizeof(suffix), ": %s", text);

    va_list args;
    va_start(args, format);
    record(code, suffix, format, args);
    va_end(args);
    return errno_status(code);
}

ipccache_status_t error_no_memory(void)
{
    error_restore(&lost_error);
    return IPCCACHE_ERR_NO_RESOURCES;
}

ipccache_status_t error_finish(const char *call, ipccache_status_t status)
{
    if (status == IPCCACHE_SUCCESS)
        return status;
    const struct error *last = error_last();
    (void)error_driver(status, last->code, "%s: %s", call, last->text);
    log_line(status == IPCCACHE_ERR_AGAIN ? IPCCACHE_LOG_DEBUG : IPCCACHE_LOG_INFO, "%s",
             error_last()->text);
    return status;
}
