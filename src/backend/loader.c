/* Binding to a vendor's library without linking to it. */
#include "backend/loader.h"

#include "base/error.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

static int read_load_count(struct dl_phdr_info *info, size_t size, void *count)
{
    (void)size;
    *(unsigned long long *)count = info->dlpi_adds;
    return 1;
}

static unsigned long long loader_generation(void)
{
    unsigned long long count = 0;
    dl_iterate_phdr(read_load_count, &count);
    return count;
}

void *loader_find(const char *const *sonames, unsigned long long *seen)
{
    unsigned long long generation = loader_generation();
    if (generation == *seen)
        return NULL;
    for (; *sonames; sonames++) {
        /* The reference is kept for good, so that the library cannot be unloaded under us. */
        void *library = dlopen(*sonames, RTLD_LAZY | RTLD_NOLOAD);
        if (library)
            return library;
    }
    (void)dlerror();
    *seen = generation;
    return NULL;
}

struct search {
    const char *prefix;
    size_t skip;
    char path[PATH_MAX];
};

static int find_path(struct dl_phdr_info *info, size_t size, void *arg)
{
    (void)size;
    struct search *search = arg;
    if (strncmp(basename(info->dlpi_name), search->prefix, strlen(search->prefix)) != 0 ||
        search->skip-- > 0)
        return 0;
    snprintf(search->path, sizeof(search->path), "%s", info->dlpi_name);
    return 1;
}

size_t loader_find_all(const char *prefix, void **libraries, size_t most, unsigned long long *seen)
{
    unsigned long long generation = loader_generation();
    if (generation == *seen)
        return 0;
    size_t count = 0;
    /* One at a time, since dlopen must not be called from within dl_iterate_phdr. */
    for (size_t skip = 0; count < most; skip++) {
        struct search search = {prefix, skip, ""};
        if (!dl_iterate_phdr(find_path, &search))
            break;
        libraries[count] = dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD);
        count += libraries[count] != NULL;
    }
    (void)dlerror();
    *seen = generation;
    return count;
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
