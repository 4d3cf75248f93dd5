/* The table of settings, and where each value came from. */
#include "base/settings.h"

#include "base/error.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/parse.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#define PREFIX "IPCCACHE_"
enum {
    PREFIX_LENGTH = sizeof(PREFIX) - 1,
    NAME_SIZE = 48,
    DEFAULT_MAX_MAP_COUNT = 65530
};

/* A kind of value: one of some words, a number, or with neither a path. */
struct type {
    const char *forms;
    const struct parse_word *words;
    const char *(*parse)(const char *text, uint64_t *value);
    void (*print)(uint64_t value, char *text, size_t size);
};

// clang-format off
static const struct type switch_type = {"y, yes, on, true, 1; n, no, off, false, 0",
    .words = (const struct parse_word[]){{"y", 1}, {"yes", 1}, {"on", 1}, {"true", 1}, {"1", 1},
        {"n", 0}, {"no", 0}, {"off", 0}, {"false", 0}, {"0", 0}, {NULL, 0}}};
static const struct type backend_type = {"auto, cuda, hip, hsa, ze, host",
    .words = (const struct parse_word[]){{"auto", SETTING_BACKEND_AUTO},
        {"cuda", IPCCACHE_BACKEND_CUDA}, {"hip", IPCCACHE_BACKEND_HIP},
        {"rocm", IPCCACHE_BACKEND_HIP}, {"ze", IPCCACHE_BACKEND_ZE},
        {"level-zero", IPCCACHE_BACKEND_ZE}, {"level_zero", IPCCACHE_BACKEND_ZE},
        {"hsa", IPCCACHE_BACKEND_HSA}, {"host", IPCCACHE_BACKEND_HOST}, {NULL, 0}}};
static const struct type close_type = {"background, manual",
    .words = (const struct parse_word[]){{"background", SETTING_CLOSE_BACKGROUND},
        {"manual", SETTING_CLOSE_MANUAL}, {NULL, 0}}};
static const struct type log_type = {"off, error, warn, info, debug",
    .words = (const struct parse_word[]){{"off", 0}, {"none", 0}, {"n", 0}, {"no", 0},
        {"false", 0}, {"0", 0}, {"error", IPCCACHE_LOG_ERROR}, {"warn", IPCCACHE_LOG_WARN},
        {"warning", IPCCACHE_LOG_WARN}, {"info", IPCCACHE_LOG_INFO},
        {"debug", IPCCACHE_LOG_DEBUG}, {NULL, 0}}};
static const struct type count_type = {"a whole number such as 1000, or inf",
    .parse = parse_count, .print = parse_print_count};
static const struct type bytes_type = {"a size such as 4096, 512M or 1.5 GiB, or inf",
    .parse = parse_bytes, .print = parse_print_bytes};
static const struct type time_type = {"a time such as 250ms, 2s or 1min; 0, or inf",
    .parse = parse_time, .print = parse_print_time};
static const struct type share_type = {"a share such as 3% or 12.5%; 0, or all",
    .parse = parse_share, .print = parse_print_share};
static const struct type path_type = {.forms = "a directory's path"};

static const struct row {
    const char *name;
    const struct type *type;
    const char *default_text;
    bool fixed; /* once sharing has begun */
    const char *help;
} table[SETTING_COUNT] = {
    [SETTING_ENABLE] = {"ENABLE", &switch_type, "y", false,
        "n: the last release closes the mapping, in its caller; concurrent users still share it"},
    [SETTING_BACKEND] = {"BACKEND", &backend_type, "auto", true,
        "The GPU runtime to use; auto takes each that the program has started. Host memory works "
        "beside any"},
    [SETTING_MAX_MAPPINGS] = {"MAX_MAPPINGS", &count_type, "half of vm.max_map_count", false,
        "Idle mappings are evicted to stay within it; those in use may exceed it"},
    [SETTING_MAX_BYTES] = {"MAX_BYTES", &bytes_type, "inf", false,
        "The same limit in mapped bytes"},
    [SETTING_IDLE_TIMEOUT] = {"IDLE_TIMEOUT", &time_type, "1s", false,
        "Life of an idle mapping that is untracked, or kept under KEEP"},
    [SETTING_KEEP] = {"KEEP", &share_type, "3%", false,
        "Preloaded: how much of the device's free memory may stay mapped after the program closed "
        "it. all: every mapping, as for the API"},
    [SETTING_CLOSE] = {"CLOSE", &close_type, "background", false,
        "manual: mappings close only inside the program's own calls"},
    [SETTING_TRACK] = {"TRACK", &switch_type, "y", true,
        "n: no socket and no files, so only self-contained GPU handles work; with CLOSE=manual, "
        "no thread"},
    [SETTING_DIR] = {"DIR", &path_type, "/dev/shm/ipccache-UID", true,
        "Where processes find each other"},
    [SETTING_TIMEOUT] = {"TIMEOUT", &time_type, "10s", false,
        "Longest wait for an owner's answer, or for a close that is in the way"},
    [SETTING_MIN_SIZE] = {"MIN_SIZE", &bytes_type, "0", false,
        "ipccache_query advises against IPC below it"},
    [SETTING_SHORT_COPY] = {"SHORT_COPY", &bytes_type, "4K", false,
        "Largest copy done by the CPU through GDRCopy; 0 turns that off"},
    [SETTING_XPMEM] = {"XPMEM", &switch_type, "y", false,
        "n: plain memory is only copied, and never exposed or mapped through XPMEM"},
    [SETTING_LOG] = {"LOG", &log_type, "warn", false,
        "What is logged; info adds every failed call, debug every open and close"},
    [SETTING_STATS] = {"STATS", &switch_type, "n", false,
        "y: one summary line at exit"},
};
// clang-format on

enum origin {
    FROM_DEFAULT,
    FROM_CALL,
    FROM_ENVIRONMENT
};

/* Guards `settings` but for reads of `values`, and the scratch buffers. Taken with fork_lock().
 * No lock is taken under it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
FORK_ZEROES(lock);
static bool frozen;
FORK_ZEROES(frozen);

static struct {
    atomic_bool loaded;
    _Atomic uint64_t values[SETTING_COUNT];
    enum origin origins[SETTING_COUNT];
    char dir[PATH_MAX];
} settings;

/* The value that was read last. Static, since a path is too large for a small thread's stack. */
static struct {
    char trimmed[PATH_MAX];
    uint64_t number;
    char path[PATH_MAX];
} scratch;

static uint64_t settings_max_map_count(void)
{
    char text[32] = "";
    char trimmed[sizeof(text)];
    uint64_t count = DEFAULT_MAX_MAP_COUNT;
    int fd = open("/proc/sys/vm/max_map_count", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return count;
    if (read(fd, text, sizeof(text) - 1) > 0 && parse_trim(text, trimmed, sizeof(trimmed)))
        (void)parse_count(trimmed, &count);
    close(fd);
    return count;
}

/* Made absolute now, since the program may change its directory later. */
static const char *settings_parse_path(const char *text)
{
    const char *home = secure_getenv("HOME");
    const char *separator = "";
    scratch.path[0] = '\0';
    if (text[0] == '~' && (text[1] == '/' || !text[1]) && home) {
        (void)snprintf(scratch.path, PATH_MAX, "%s", home);
        text++;
    } else if (text[0] == '~' || text[0] == '$') {
        return "no shell has expanded its start; write the path out";
    } else if (text[0] != '/') {
        if (!getcwd(scratch.path, PATH_MAX))
            return "relative, and the current directory is gone";
        separator = "/";
    }
    size_t used = strlen(scratch.path);
    int added = snprintf(scratch.path + used, PATH_MAX - used, "%s%s", separator, text);
    return used + (size_t)added < PATH_MAX ? NULL : "too long";
}

static const char *settings_parse(const struct type *type, const char *text)
{
    if (type->words)
        return parse_choice(text, type->words, &scratch.number);
    return type->parse ? type->parse(text, &scratch.number) : settings_parse_path(text);
}

static void settings_read_default(enum setting setting)
{
    scratch.number = 0;
    if (setting == SETTING_MAX_MAPPINGS)
        scratch.number = settings_max_map_count() / 2;
    else if (setting == SETTING_DIR)
        (void)snprintf(scratch.path, PATH_MAX, "/dev/shm/ipccache-%u", (unsigned)geteuid());
    else
        (void)settings_parse(table[setting].type, table[setting].default_text);
}

/* Reads into `scratch`, and gives what is wrong with the text, or NULL. Empty text stands for the
 * default. */
static const char *settings_read(enum setting setting, const char *text, bool *empty)
{
    scratch.number = 0;
    if (!parse_trim(text, scratch.trimmed, sizeof(scratch.trimmed)))
        return "too long";
    *empty = !*scratch.trimmed;
    if (!*empty)
        return settings_parse(table[setting].type, scratch.trimmed);
    settings_read_default(setting);
    return NULL;
}

/* Makes `scratch` the setting's value. */
static void settings_store(enum setting setting, enum origin origin)
{
    atomic_store_explicit(&settings.values[setting], scratch.number, memory_order_relaxed);
    settings.origins[setting] = origin;
    if (setting == SETTING_DIR)
        memcpy(settings.dir, scratch.path, strlen(scratch.path) + 1);
}

static enum setting settings_nearest(const char *name, unsigned *distance)
{
    enum setting nearest = 0;
    *distance = UINT_MAX;
    for (enum setting setting = 0; setting < SETTING_COUNT; setting++) {
        unsigned changes = parse_distance(name, table[setting].name);
        if (changes < *distance) {
            *distance = changes;
            nearest = setting;
        }
    }
    return nearest;
}

static bool settings_has_prefix(const char *name)
{
    char start[PREFIX_LENGTH + 1] = "";
    memcpy(start, name, strnlen(name, PREFIX_LENGTH));
    return parse_distance(start, PREFIX) == 0;
}

static void settings_warn_of_unknown(void)
{
    for (char **entry = environ; entry && *entry; entry++) {
        if (!settings_has_prefix(*entry))
            continue;
        char name[NAME_SIZE];
        (void)snprintf(name, sizeof(name), "%.*s", (int)strcspn(*entry, "="), *entry);
        unsigned distance;
        const char *nearest = table[settings_nearest(name + PREFIX_LENGTH, &distance)].name;
        if (strncmp(name, PREFIX, PREFIX_LENGTH) != 0 || strcmp(name + PREFIX_LENGTH, nearest) != 0)
            log_warn("%s is not a setting; did you mean " PREFIX "%s?", name, nearest);
    }
}

static void settings_load(void)
{
    const char *texts[SETTING_COUNT];
    const char *wrong[SETTING_COUNT];
    fork_lock(&lock);
    if (settings.loaded) {
        fork_unlock(&lock);
        return;
    }
    for (enum setting setting = 0; setting < SETTING_COUNT; setting++) {
        char name[NAME_SIZE];
        (void)snprintf(name, sizeof(name), PREFIX "%s", table[setting].name);
        const char *text = texts[setting] = secure_getenv(name);
        bool empty = true;
        wrong[setting] = settings_read(setting, text ? text : "", &empty);
        if (wrong[setting])
            settings_read_default(setting);
        settings_store(setting, empty || wrong[setting] ? FROM_DEFAULT : FROM_ENVIRONMENT);
    }
    settings.loaded = true;
    fork_unlock(&lock);

    /* Only now, because the log asks for its level, and runs the program's callback. */
    for (enum setting setting = 0; setting < SETTING_COUNT; setting++)
        if (wrong[setting])
            log_warn(PREFIX "%s=\"%.80s\" is ignored (%s); it takes %s. Using the default, %s",
                     table[setting].name, texts[setting], wrong[setting],
                     table[setting].type->forms, table[setting].default_text);
    if (!getauxval(AT_SECURE))
        settings_warn_of_unknown();
}

static void settings_lock(void)
{
    if (!settings.loaded)
        settings_load();
    fork_lock(&lock);
}

uint64_t settings_get(enum setting setting)
{
    if (!atomic_load_explicit(&settings.loaded, memory_order_acquire))
        settings_load();
    return atomic_load_explicit(&settings.values[setting], memory_order_relaxed);
}

void settings_dir(char path[PATH_MAX])
{
    settings_lock();
    if (settings.origins[SETTING_DIR] == FROM_DEFAULT) { /* a daemon may have changed its user */
        settings_read_default(SETTING_DIR);
        settings_store(SETTING_DIR, FROM_DEFAULT);
    }
    memcpy(path, settings.dir, strlen(settings.dir) + 1);
    fork_unlock(&lock);
}

/* Whether `scratch` is another value than the setting has. */
static bool settings_would_change(enum setting setting)
{
    return setting == SETTING_DIR ? strcmp(scratch.path, settings.dir) != 0
                                  : scratch.number != settings_get(setting);
}

ipccache_status_t settings_configure(const char *name, const char *text)
{
    char trimmed[NAME_SIZE];
    if (!parse_trim(name, trimmed, sizeof(trimmed)))
        return error_set(IPCCACHE_ERR_INVALID, "\"%.80s\" is too long for a setting's name", name);
    unsigned distance;
    enum setting setting =
        settings_nearest(trimmed + (settings_has_prefix(trimmed) ? PREFIX_LENGTH : 0), &distance);
    const struct row *row = &table[setting];
    if (distance != 0)
        return error_set(IPCCACHE_ERR_INVALID, "%s is not a setting; did you mean %s?", trimmed,
                         row->name);
    settings_lock();
    bool empty = false;
    const char *wrong = settings_read(setting, text, &empty);
    bool applies = !wrong && settings.origins[setting] != FROM_ENVIRONMENT;
    bool too_late = applies && row->fixed && frozen && settings_would_change(setting);
    if (applies && !too_late)
        settings_store(setting, empty ? FROM_DEFAULT : FROM_CALL);
    fork_unlock(&lock);
    if (wrong)
        return error_set(IPCCACHE_ERR_INVALID, "%s=\"%.80s\" is refused (%s); it takes %s",
                         row->name, text, wrong, row->type->forms);
    if (too_late)
        return error_set(IPCCACHE_ERR_INVALID,
                         "%s cannot change after sharing has begun; set it before the first "
                         "export, open or acquire",
                         row->name);
    return IPCCACHE_SUCCESS;
}

void settings_describe(enum setting setting, struct setting_info *info)
{
    static const char *const origins[] = {"default", "ipccache_configure", "environment"};
    const struct row *row = &table[setting];
    info->name = row->name;
    info->default_text = row->default_text;
    info->forms = row->type->forms;
    info->help = row->help;

    settings_lock();
    info->origin = origins[settings.origins[setting]];
    uint64_t number = settings_get(setting);
    const struct parse_word *word = row->type->words;
    while (word && word->value != number)
        word++;
    if (row->type->print)
        row->type->print(number, info->value, sizeof(info->value));
    else
        (void)snprintf(info->value, sizeof(info->value), "%s", word ? word->word : settings.dir);
    fork_unlock(&lock);
}

void settings_freeze(void)
{
    settings_lock();
    frozen = true;
    fork_unlock(&lock);
}
