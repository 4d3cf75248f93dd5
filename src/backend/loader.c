/* Binding to a vendor's library without linking to it. */
#include "backend/loader.h"

#include "base/error.h"

#include <dlfcn.h>
#include <link.h>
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

ipccache_status_t loader_bind(void *library, const char *what, const struct loader_symbol *symbols,
                              size_t count, void *table)
{
    for (size_t i = 0; i < count; i++) {
        void *function = dlsym(library, symbols[i].name);
        if (!function)
            (void)dlerror();
        if (!function && !symbols[i].optional)
            return error_set(IPCCACHE_ERR_NO_BACKEND, "%s has no %s; a newer one is needed", what,
                             symbols[i].name);
        memcpy((char *)table + symbols[i].offset, &function, sizeof(function));
    }
    return IPCCACHE_SUCCESS;
}
