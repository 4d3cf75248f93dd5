/* Each process has HIP compile its copy kernels with comgr, which takes most of a short test's
 * time. comgr's own cache saves that only from ROCm 7, so this one keeps the results in
 * KFDSIM_COMGR_CACHE. That folder serves one release, whose options never vary, so an action and
 * its input decide the result. */
#include <dlfcn.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define COMGR_NAME "libamd_comgr.so"

/* comgr's handles are structs of one uint64_t, and its statuses and kinds are enums. */
typedef uint64_t handle_t;

enum {
    KIND_SOURCE = 1,
    KIND_BITCODE = 6,
    KIND_RELOCATABLE = 7,
    KIND_EXECUTABLE = 8
};

#define COMGR_FUNCTIONS(X)                                                                         \
    X(do_action, (int action, handle_t info, handle_t input, handle_t output))                     \
    X(action_data_count, (handle_t set, int kind, size_t *count))                                  \
    X(action_data_get_data, (handle_t set, int kind, size_t index, handle_t *data))                \
    X(create_data, (int kind, handle_t *data))                                                     \
    X(get_data, (handle_t data, size_t * size, char *bytes))                                       \
    X(set_data, (handle_t data, size_t size, const char *bytes))                                   \
    X(set_data_name, (handle_t data, const char *name))                                            \
    X(data_set_add, (handle_t set, handle_t data))                                                 \
    X(release_data, (handle_t data))

struct comgr {
#define X(name, parameters) int(*name) parameters; // NOLINT(bugprone-macro-parentheses)
    COMGR_FUNCTIONS(X)
#undef X
};

/* The results that are worth keeping. A later action goes by the suffix of the name. */
static const struct result {
    int kind;
    const char *name;
} results[] = {
    {KIND_BITCODE, "cached.bc"}, {KIND_RELOCATABLE, "cached.o"}, {KIND_EXECUTABLE, "cached.so"}};
#define RESULTS_END (results + sizeof(results) / sizeof(results[0]))

#define MUST(condition) ((condition) ? (void)0 : comgr_fail(#condition))

static _Noreturn void comgr_fail(const char *condition)
{
    fprintf(stderr, "kfdsim: comgr's cache needs %s\n", condition);
    abort();
}

static void *libc_dlopen(const char *name, int flags)
{
    static __typeof__(&dlopen) _Atomic next;
    if (!next)
        next = (__typeof__(&dlopen))dlsym(RTLD_NEXT, "dlopen");
    return next(name, flags);
}

/* Most releases look comgr's functions up in what dlopen gives. So it gives the global scope, in
 * which our amd_comgr_do_action comes first. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved
void *dlopen(const char *name, int flags)
{
    if (!name || strncmp(name, COMGR_NAME, strlen(COMGR_NAME)) != 0)
        return libc_dlopen(name, flags); /* A tail call: the search path depends on the caller. */
    return libc_dlopen(name, flags | RTLD_GLOBAL) ? libc_dlopen(NULL, flags) : NULL;
}

static struct comgr comgr_bind(void)
{
    struct comgr comgr;
    void *library = libc_dlopen(COMGR_NAME ".2", RTLD_LAZY | RTLD_NOLOAD);
    if (!library)
        library = libc_dlopen(COMGR_NAME ".3", RTLD_LAZY | RTLD_NOLOAD);
    MUST(library);
#define X(name, parameters)                                                                        \
    comgr.name = (__typeof__(comgr.name))dlsym(library, "amd_comgr_" #name);                       \
    MUST(comgr.name);
    COMGR_FUNCTIONS(X)
#undef X
    dlclose(library);
    return comgr;
}

static size_t comgr_count(const struct comgr *comgr, handle_t set, int kind)
{
    size_t count = 0;
    MUST(comgr->action_data_count(set, kind, &count) == 0);
    return count;
}

/* The caller frees the bytes. */
static char *comgr_read(const struct comgr *comgr, handle_t set, int kind, size_t index,
                        size_t *size)
{
    handle_t data;
    MUST(comgr->action_data_get_data(set, kind, index, &data) == 0);
    MUST(comgr->get_data(data, size, NULL) == 0);
    char *bytes = malloc(*size + 1);
    MUST(bytes && comgr->get_data(data, size, bytes) == 0);
    comgr->release_data(data);
    return bytes;
}

static uint64_t cache_key(const struct comgr *comgr, int action, handle_t input)
{
    uint64_t key = (uint64_t)action;
    for (int kind = KIND_SOURCE; kind <= KIND_RELOCATABLE; kind++) {
        for (size_t i = 0; i < comgr_count(comgr, input, kind); i++) {
            size_t size = 0;
            char *bytes = comgr_read(comgr, input, kind, i, &size);
            key = XXH3_64bits_withSeed(bytes, size, key); // NOLINT(clang-analyzer-*): in xxhash.h
            free(bytes);
        }
    }
    return key;
}

static bool cache_load(const struct comgr *comgr, const char *path, const struct result *result,
                       handle_t output)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    MUST(fseek(file, 0, SEEK_END) == 0);
    size_t size = (size_t)ftell(file);
    char *bytes = malloc(size + 1);
    MUST(bytes && fseek(file, 0, SEEK_SET) == 0 && fread(bytes, 1, size, file) == size);
    fclose(file);

    handle_t data;
    MUST(comgr->create_data(result->kind, &data) == 0);
    MUST(comgr->set_data(data, size, bytes) == 0 && comgr->set_data_name(data, result->name) == 0);
    MUST(comgr->data_set_add(output, data) == 0);
    comgr->release_data(data);
    free(bytes);
    return true;
}

/* The file appears whole or not at all. A failure only costs the next process some time. */
static void cache_store(const struct comgr *comgr, const char *path, int kind, handle_t output)
{
    char *temporary;
    MUST(asprintf(&temporary, "%s.XXXXXX", path) >= 0);
    int fd = mkstemp(temporary);
    if (fd >= 0) {
        size_t size = 0;
        char *bytes = comgr_read(comgr, output, kind, 0, &size);
        if (write(fd, bytes, size) != (ssize_t)size || fsync(fd) != 0 ||
            rename(temporary, path) != 0)
            unlink(temporary);
        free(bytes);
        close(fd);
    }
    free(temporary);
}

int amd_comgr_do_action(int action, handle_t info, handle_t input, handle_t output)
{
    const struct comgr comgr = comgr_bind();
    const char *dir = getenv("KFDSIM_COMGR_CACHE");
    if (!dir)
        return comgr.do_action(action, info, input, output);

    char path[PATH_MAX];
    uint64_t key = cache_key(&comgr, action, input);
    for (const struct result *result = results; result < RESULTS_END; result++) {
        snprintf(path, sizeof(path), "%s/%016lx.%s", dir, key, result->name);
        if (cache_load(&comgr, path, result, output))
            return 0;
    }
    int status = comgr.do_action(action, info, input, output);
    /* Actions that only add headers or libraries give several results, and are quick. */
    for (const struct result *result = results; status == 0 && result < RESULTS_END; result++) {
        snprintf(path, sizeof(path), "%s/%016lx.%s", dir, key, result->name);
        if (comgr_count(&comgr, output, result->kind) == 1)
            cache_store(&comgr, path, result->kind, output);
    }
    return status;
}
