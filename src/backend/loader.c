/* Binding to a vendor's library without linking to it.
 *
 * glibc does not reset the lock of dl_iterate_phdr in a forked child. So our own calls of it bar
 * forks. The program's threads take it too, in dlopen, dlclose and unwinding, so a child keeps off
 * it until the list of libraries has changed, which shows that the lock was free. */
#include "backend/loader.h"

#include "base/error.h"
#include "base/fork.h"

#include <link.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

enum {
    INHERITED_MAX = 2048,
    PATH_SIZE = 1024
};

/* The list of libraries as a forked child found it. */
static struct {
    atomic_bool current; /* the list has not been seen to change */
    bool torn;           /* a thread of the parent was changing it, so dlopen would abort */
    uint64_t forks;
    size_t count;
    struct {
        const struct link_map *map;
        const void *dynamic; /* tells a new library from an old one whose `map` it has been given */
    } libraries[INHERITED_MAX];
} inherited;

static void loader_note_inherited(void)
{
    inherited.forks++;
    inherited.count = 0;
    inherited.torn = _r_debug.r_state != RT_CONSISTENT;
    const struct link_map *map = _r_debug.r_map;
    for (; map && inherited.count < INHERITED_MAX; map = map->l_next) {
        inherited.libraries[inherited.count].map = map;
        inherited.libraries[inherited.count++].dynamic = map->l_ld;
    }
    inherited.current = !map;
}
FORK_CALLS(loader_note_inherited);

/* Reads the list with no lock, so it follows a pointer only if that is the one expected. */
__attribute__((no_sanitize("address", "thread"))) static bool loader_list_is_inherited(void)
{
    if (!inherited.current)
        return false;
    const struct link_map *map = _r_debug.r_map;
    size_t at = 0;
    for (; at < inherited.count && map == inherited.libraries[at].map &&
           map->l_ld == inherited.libraries[at].dynamic;
         at++)
        map = map->l_next;
    if (at < inherited.count || map)
        inherited.current = false;
    return inherited.current;
}

typedef int loader_visitor(struct dl_phdr_info *info, size_t size, void *arg);

/* As dl_iterate_phdr. A visitor may use only dlpi_name and dlpi_adds. */
static int loader_iterate(loader_visitor *visit, void *arg)
{
    int result = 0;
    if (loader_list_is_inherited()) {
        struct dl_phdr_info info = {.dlpi_adds = inherited.forks << 32};
        for (size_t at = 0; at < inherited.count && !result; at++) {
            info.dlpi_name = inherited.libraries[at].map->l_name;
            result = visit(&info, sizeof(info), arg);
        }
        return result;
    }
    fork_bar(FORK_BRIEF);
    result = dl_iterate_phdr(visit, arg);
    fork_unbar();
    return result;
}

static int loader_read_load_count(struct dl_phdr_info *info, size_t size, void *count)
{
    (void)size;
    *(uint64_t *)count = info->dlpi_adds;
    return 1;
}

uint64_t loader_generation(void)
{
    uint64_t count = 0;
    (void)loader_iterate(loader_read_load_count, &count);
    return count + 1;
}

struct search {
    const char *name;
    unsigned skip;
    char *path; /* gets the match, unless it is NULL */
};

static int loader_match(struct dl_phdr_info *info, size_t size, void *arg)
{
    (void)size;
    struct search *search = arg;
    const char *file = basename(info->dlpi_name);
    const char *suffix = strstr(search->name, ".so");
    size_t length = suffix ? (size_t)(suffix - search->name) + strlen(".so") : strlen(search->name);
    if (strncmp(file, search->name, length) != 0 || search->skip-- > 0)
        return 0;
    /* For a path that is too long, dlopen can still match the file's name with the soname. */
    if (search->path && snprintf(search->path, PATH_SIZE, "%s", info->dlpi_name) >= PATH_SIZE)
        (void)snprintf(search->path, PATH_SIZE, "%s", file);
    return 1;
}

bool loader_has(const char *name)
{
    return loader_iterate(loader_match, &(struct search){.name = name});
}

static void *loader_open(const char *path, int flags)
{
    void *library = inherited.current && inherited.torn ? NULL : dlopen(path, flags);
    if (!library)
        (void)dlerror(); /* The program must not see our failure as its own. */
    return library;
}

void *loader_find(const char *name, unsigned copy)
{
    char path[PATH_SIZE];
    return loader_iterate(loader_match, &(struct search){name, copy, path})
               ? loader_open(path, RTLD_LAZY | RTLD_NOLOAD)
               : NULL;
}

void *loader_load(const char *soname)
{
    fork_bar(FORK_SLOW);
    void *library = loader_open(soname, RTLD_NOW | RTLD_LOCAL);
    fork_unbar();
    return library;
}

ipccache_status_t loader_bind(void *library, const char *what, const struct loader_symbol *symbols,
                              size_t count, void *table)
{
    const char *missing = symbols_bind(dlsym, library, symbols, count, table);
    if (missing)
        return error_set(IPCCACHE_ERR_NO_BACKEND, "%s has no %s; a newer one is needed", what,
                         missing);
    return IPCCACHE_SUCCESS;
}
