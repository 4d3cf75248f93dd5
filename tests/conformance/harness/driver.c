/* Looks for a double among the loaded libraries, where a loader may have put it under any name. */
#include "harness/driver.h"

#include <link.h>

void *driver_library;

bool driver_find(void)
{
    struct link_map *map = NULL;
    dlinfo(dlopen(NULL, RTLD_LAZY), RTLD_DI_LINKMAP, &map);
    for (; map && !driver_library; map = map->l_next) {
        void *library = dlopen(map->l_name, RTLD_LAZY | RTLD_NOLOAD);
        if (library && DOUBLE_FIND(library, double_count))
            driver_library = library;
        else if (library)
            dlclose(library);
    }
    return driver_library != NULL;
}
