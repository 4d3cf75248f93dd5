/* The list of kits, and starting the chosen one. */
#include "harness/kit.h"

#include "harness/driver.h"
#include "harness/expect.h"

#include <stdlib.h>
#include <string.h>

extern const struct kit kit_cuda;
extern const struct kit kit_hip;
extern const struct kit kit_host;
extern const struct kit kit_hsa;
extern const struct kit kit_ze;

static const struct kit *const kits[] = {
    &kit_cuda, &kit_hip, &kit_host, &kit_hsa, &kit_ze,
};

const struct kit *kit;
const struct backend_tools *tools;
static unsigned found;

bool kit_choose(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(kits); i++) {
        if (strcmp(kits[i]->name, name) == 0) {
            kit = kits[i];
            tools = backend_tools(kit->backend);
        }
    }
    return tools != NULL;
}

const char *kit_start(void)
{
    static char text[256];
    int devices = tools->start(text, sizeof(text));
    if (devices <= 0)
        skip_test(text);
    expect_zero(tools->set_device(0));
    found = kit->start();
    found |= kit->backend == IPCCACHE_BACKEND_HOST ? CAP_HOST : CAP_GPU;
    found |= driver_find() ? CAP_DOUBLE : 0;
    found |= devices > 1 ? CAP_TWO_DEVICES : 0;
    found |= tools->open ? CAP_RAW_IPC : 0;
    const char *probed = getenv(KIT_PROBED_VARIABLE);
    if (probed)
        found |= (unsigned)strtoul(probed, NULL, 10);
    return text;
}

unsigned kit_capabilities(void)
{
    return found;
}

bool kit_has(unsigned capabilities)
{
    return !kit_lack(capabilities, found);
}

const char *kit_lack(unsigned needs, unsigned capabilities)
{
    static const char *const reasons[] = {
#define X(name, reason) reason,
        CAPABILITIES(X)
#undef X
    };
    unsigned missing = needs & ~capabilities;
    return missing ? reasons[__builtin_ctz(missing)] : NULL;
}
