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

enum {
    SUFFIX_SIZE = 224
};

static pthread_once_t key_once = PTHREAD_ONCE_INIT;
static pthread_key_t key, mute_key;
static bool have_key;

static const struct error no_error = {0, ""};
/* The last error of a thread for which no struct error could be allocated. */
static const struct error lost_error = {ENOMEM, "out of host memory"};

static void error_free(void *error)
{
    if (error != &lost_error)
        free(error);
}

static void error_make_keys(void)
{
    have_key =
        pthread_key_create(&key, error_free) == 0 && pthread_key_create(&mute_key, NULL) == 0;
}

const struct error *error_last(void)
{
    pthread_once(&key_once, error_make_keys);
    const struct error *error = have_key ? pthread_getspecific(key) : &lost_error;
    return error ? error : &no_error;
}

static struct error *error_writable(void)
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
    struct error *error = error_writable();
    if (error)
        *error = *saved;
}

/* The key's value is the depth. */
void error_mute(bool muted)
{
    pthread_once(&key_once, error_make_keys);
    uintptr_t depth = have_key ? (uintptr_t)pthread_getspecific(mute_key) : 0;
    if (have_key && (muted || depth > 0))
        (void)pthread_setspecific(mute_key, (void *)(muted ? depth + 1 : depth - 1));
}

/* Formats into a local copy, because an argument may be the previous text. */
__attribute__((format(printf, 3, 0))) static void error_record(int code, const char *suffix,
                                                               const char *format, va_list args)
{
    pthread_once(&key_once, error_make_keys);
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
    error_record(0, "", format, args);
    va_end(args);
    return status;
}

ipccache_status_t error_driver(ipccache_status_t status, int code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    error_record(code, "", format, args);
    va_end(args);
    return status;
}

static ipccache_status_t error_status_of(int code)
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

/* Gives the limit in KiB, as ulimit does; false if there is none. */
static bool error_limit_kib(int resource, unsigned long long *kib)
{
    struct rlimit limit;
    if (getrlimit((unsigned)resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
        return false;
    *kib = limit.rlim_cur >> 10;
    return true;
}

/* The errno's text, and the process limit that may be behind it. */
static void error_explain(int code, bool from_mmap, char suffix[SUFFIX_SIZE])
{
    char buffer[64];
    int length = snprintf(suffix, SUFFIX_SIZE, ": %.63s", strerror_r(code, buffer, sizeof(buffer)));
    char *rest = suffix + length;
    size_t room = SUFFIX_SIZE - (size_t)length;
    struct rlimit files;
    unsigned long long kib;
    if (code == EMFILE && getrlimit(RLIMIT_NOFILE, &files) == 0)
        (void)snprintf(rest, room,
                       " (RLIMIT_NOFILE is %llu, of which %d are left to the program); "
                       "raise ulimit -n",
                       (unsigned long long)files.rlim_cur, FD_SPARE);
    else if (code == ETOOMANYREFS)
        (void)snprintf(rest, room, " (file descriptors in transit count too); raise ulimit -n");
    else if (code == ENOMEM && error_limit_kib(RLIMIT_AS, &kib))
        (void)snprintf(rest, room, " (RLIMIT_AS is %llu KiB); raise ulimit -v", kib);
    else if (code == ENOMEM && from_mmap)
        (void)snprintf(rest, room, "; see vm.max_map_count and ulimit -d");
    else if (code == EAGAIN && from_mmap && error_limit_kib(RLIMIT_MEMLOCK, &kib))
        (void)snprintf(rest, room,
                       " (after mlockall, mappings count towards RLIMIT_MEMLOCK, which is %llu "
                       "KiB); raise ulimit -l",
                       kib);
}

ipccache_status_t error_system(int code, const char *format, ...)
{
    char suffix[SUFFIX_SIZE];
    error_explain(code, false, suffix);
    va_list args;
    va_start(args, format);
    error_record(code, suffix, format, args);
    va_end(args);
    return error_status_of(code);
}

ipccache_status_t error_map(int code, const char *format, ...)
{
    char suffix[SUFFIX_SIZE];
    error_explain(code, true, suffix);
    va_list args;
    va_start(args, format);
    error_record(code, suffix, format, args);
    va_end(args);
    return error_status_of(code);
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
    if (last == &no_error) /* there was no memory even to set the key */
        last = &lost_error;
    (void)error_driver(status, last->code, "%s: %s", call, last->text);
    log_line(status == IPCCACHE_ERR_AGAIN ? IPCCACHE_LOG_DEBUG : IPCCACHE_LOG_INFO, "%s",
             error_last()->text);
    return status;
}
