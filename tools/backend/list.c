/* Finds a back end's tools. */
#include "tools/backend/tools.h"

#include "backend/backend.h"
#include "backend/vendors.h"

#define DECLARE(id, name) extern const struct backend_tools backend_tools_##name;
BACKEND_LIST(DECLARE)
#define ENTRY(id, name) [id] = &backend_tools_##name,
static const struct backend_tools *const list[BACKEND_COUNT] = {BACKEND_LIST(ENTRY)};

const struct backend_tools *backend_tools(ipccache_backend_t id)
{
    return (unsigned)id < BACKEND_COUNT ? list[id] : NULL;
}
