/* The runtimes whose settings the preload library changes, and what the user has set already. */
#include "compat/runtimes.h"

#include "base/parse.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})
#define NO_NAMES ((const char *const[]){NULL})
#define FILES(...) ((const struct runtime_file[]){__VA_ARGS__, {NULL, NULL}})
#define NO_FILES ((const struct runtime_file[]){{NULL, NULL}})

// clang-format off
static const struct runtime_file ucx_files[] = {{NULL, "ucx.conf"}, {"UCX_CONFIG_DIR", "ucx.conf"},
    {"HOME", "ucx.conf"}, {NULL, "/etc/ucx/ucx.conf"}, {NULL, NULL}};

const struct runtime runtimes[RUNTIME_COUNT] = {
    [RUNTIME_UCX] = {"UCX", "UCX_CUDA_IPC_CACHE", "n", NO_NAMES,
        NAMES("UCX_CUDA_IPC_CACHE_MAX_REGIONS", "UCX_CUDA_IPC_CACHE_MAX_SIZE"), "",
        ucx_files,
        "set nothing, and stand in for cuda_ipc's map and unmap if the program loads UCX "
        RUNTIME_UCX_VERSION,
        "its own cache pins freed memory. Any other release keeps that cache, with a warning, "
        "unless UCX_CUDA_IPC_CACHE=n"},
    [RUNTIME_UCX_ROCM] = {"UCX on ROCm", "UCX_ROCM_IPC_CACHE_IPC_HANDLES", "n",
        NAMES("UCX_CACHE_IPC_HANDLES"), NO_NAMES, "", ucx_files,
        "set nothing, and turn rocm_ipc's CACHE_IPC_HANDLES off when UCX reads its settings",
        "its own cache pins freed memory. Before 1.19 it has no such setting, and keeps that "
        "cache"},
    [RUNTIME_OPEN_MPI] = {"Open MPI", "OMPI_MCA_rcache_rgpusm_leave_pinned", "0", NO_NAMES,
        NAMES("OMPI_MCA_rcache_rgpusm_rcache_size_limit"), "OMPI_MCA_",
        FILES({"HOME", ".openmpi/mca-params.conf"}),
        "set OMPI_MCA_rcache_rgpusm_leave_pinned=0 in each rank",
        "smcuda's own cache pins freed memory"},
    [RUNTIME_MPICH] = {"MPICH", "MPIR_CVAR_CH4_IPC_GPU_HANDLE_CACHE", "disabled",
        NAMES("MPICH_CH4_IPC_GPU_HANDLE_CACHE", "MPIR_PARAM_CH4_IPC_GPU_HANDLE_CACHE"),
        NAMES("MPIR_CVAR_CH4_IPC_GPU_CACHE_SIZE", "MPIR_CVAR_CH4_IPC_GPU_MAX_CACHE_ENTRIES"), "",
        NO_FILES,
        "set MPIR_CVAR_CH4_IPC_GPU_HANDLE_CACHE=disabled (0 before 4.2) if the program is linked "
        "with MPICH 4.0 to 5.0 for CUDA or HIP",
        "its own cache pins freed memory"},
    [RUNTIME_HIP] = {"HIP", "DEBUG_CLR_BATCH_CPU_SYNC_SIZE", "0", NO_NAMES, NO_NAMES, "", NO_FILES,
        "set DEBUG_CLR_BATCH_CPU_SYNC_SIZE=0",
        "in HIP 7.2 a close in the background would hold up launches"},
};

static const struct parse_word off_words[] = {
    {"n", 0}, {"no", 0}, {"off", 0}, {"false", 0}, {"0", 0}, {"disabled", 0}, {NULL, 0}};
static const struct parse_word host_words[] = {{"host", 0}, {NULL, 0}};
static const struct parse_word hsa_words[] = {{"auto", 0}, {"hsa", 0}, {NULL, 0}};
// clang-format on

enum {
    VALUE_SIZE = 128
};

static bool is_one_of(const char *value, const struct parse_word *words)
{
    uint64_t unused;
    return parse_choice(value, words, &unused) == NULL;
}

/* Each of these is false for a setting that is missing or empty. */
static bool read_text(const char *text, char value[VALUE_SIZE])
{
    if (text && !parse_trim(text, value, VALUE_SIZE))
        (void)snprintf(value, VALUE_SIZE, "%s", text);
    return text && *value;
}

/* Its lines are "name = value", and the last one wins. */
static bool read_file(const char *path, const char *name, char value[VALUE_SIZE])
{
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    bool found = false;
    char *line = NULL;
    for (size_t size = 0; getline(&line, &size, file) > 0;) {
        line[strcspn(line, "#;")] = '\0';
        char *text = line;
        char key[VALUE_SIZE];
        if (parse_trim(strsep(&text, "="), key, sizeof(key)) && strcmp(key, name) == 0)
            found = read_text(text, value);
    }
    free(line);
    (void)fclose(file);
    return found;
}

static bool read_variable(const char *variable, char value[VALUE_SIZE],
                          char cause[RUNTIME_CAUSE_SIZE])
{
    return read_text(getenv(variable), value) &&
           snprintf(cause, RUNTIME_CAUSE_SIZE, "%s=%s is set", variable, value) > 0;
}

static bool read_setting(const struct runtime *runtime, const char *variable,
                         char value[VALUE_SIZE], char cause[RUNTIME_CAUSE_SIZE])
{
    if (read_variable(variable, value, cause))
        return true;
    const char *name = variable + strlen(runtime->file_prefix);
    for (const struct runtime_file *file = runtime->files; file->name; file++) {
        const char *folder = file->folder ? getenv(file->folder) : "";
        char *path;
        if (!folder || asprintf(&path, "%s%s%s", folder, *folder ? "/" : "", file->name) < 0)
            continue;
        bool found = read_file(path, name, value);
        if (found)
            (void)snprintf(cause, RUNTIME_CAUSE_SIZE, "%s=%s is set in %.256s", name, value, path);
        free(path);
        if (found)
            return true;
    }
    return false;
}

/* Not by settings_get(), which warns of bad values: this also runs in programs that use no GPU. */
static bool is_our_cache_off(enum runtime_id id, char cause[RUNTIME_CAUSE_SIZE])
{
    char value[VALUE_SIZE];
    if (read_variable("IPCCACHE_ENABLE", value, cause) && is_one_of(value, off_words))
        return true;
    return read_variable("IPCCACHE_BACKEND", value, cause) &&
           (id == RUNTIME_UCX_ROCM ? !is_one_of(value, hsa_words) : is_one_of(value, host_words));
}

static enum runtime_choice read_choice(enum runtime_id id, char cause[RUNTIME_CAUSE_SIZE])
{
    const struct runtime *runtime = &runtimes[id];
    char value[VALUE_SIZE];
    bool set = read_setting(runtime, runtime->variable, value, cause);
    for (const char *const *alias = runtime->aliases; *alias && !set; alias++)
        set = read_setting(runtime, *alias, value, cause);
    if (set)
        return is_one_of(value, off_words) ? RUNTIME_OFF : RUNTIME_LEFT_ALONE;
    for (const char *const *tuning = runtime->tuning; *tuning; tuning++)
        if (read_setting(runtime, *tuning, value, cause))
            return RUNTIME_LEFT_ALONE;
    return id != RUNTIME_HIP && is_our_cache_off(id, cause) ? RUNTIME_LEFT_ALONE : RUNTIME_UNSET;
}

enum runtime_choice runtime_choice(enum runtime_id id, char cause[RUNTIME_CAUSE_SIZE])
{
    int saved_errno = errno;
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    enum runtime_choice choice = read_choice(id, cause);
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
    return choice;
}
