/* The back end that this process measures. */
#include "tools/measure/vendor.h"

#include "backend/backend.h"
#include "base/fd.h"
#include "base/settings.h"
#include "tools/measure/system.h"
#include "tools/text.h"

enum {
    OTHER_FILES = 2 * FD_SPARE,
    OTHER_AREAS = 2000 /* VMAs of libraries, stacks and the heap */
};

static uint64_t wanted = SETTING_BACKEND_AUTO;
static struct vendor chosen;
static const struct backend_tools *tools;
static size_t file_limit;

void vendor_choose(uint64_t setting)
{
    wanted = setting;
}

const char *vendor_name(ipccache_backend_t id)
{
    const struct backend *backend = backend_listed(id);
    return backend ? backend->name : "unknown";
}

static bool try_start(ipccache_backend_t id)
{
    chosen = (struct vendor){.id = id, .version = "it is not part of this build"};
    tools = backend_tools(id);
    return tools && tools->start(chosen.version, sizeof(chosen.version)) > 0;
}

const struct backend_tools *vendor_tools(void)
{
    if (tools)
        return tools;
    file_limit = system_raise_file_limit(); /* Each host buffer takes an fd. */
    if (wanted == SETTING_BACKEND_AUTO) {
        /* The host back end is 0, so it comes last. */
        for (unsigned id = 1; !try_start((ipccache_backend_t)(id % BACKEND_COUNT)); id++)
            continue;
    } else if (!try_start((ipccache_backend_t)wanted)) {
        die("the %s back end is missing: %s", vendor_name(chosen.id), chosen.version);
    }
    vendor_must(tools->set_device(0), "use device 0");
    vendor_must(tools->device_name(0, chosen.device, sizeof(chosen.device)), "name device 0");
    return tools;
}

const struct vendor *vendor(void)
{
    vendor_tools();
    return &chosen;
}

void vendor_must(int code, const char *what)
{
    if (code != 0)
        die("cannot %s: %s error %d", what, vendor_name(chosen.id), code);
}

void *vendor_alloc(size_t size)
{
    void *ptr = NULL;
    vendor_must(vendor_tools()->alloc(&ptr, size), "allocate");
    return ptr;
}

void vendor_free(void *ptr)
{
    vendor_must(vendor_tools()->free(ptr), "free");
}

size_t vendor_most_buffers(void)
{
    if (vendor()->id == IPCCACHE_BACKEND_CUDA)
        return SIZE_MAX; /* Its buffers take neither an fd nor a VMA each. */
    long areas = system_number("/proc/sys/vm/max_map_count", "");
    size_t most = file_limit > OTHER_FILES ? file_limit - OTHER_FILES : 0;
    return areas > OTHER_AREAS && (size_t)areas - OTHER_AREAS < most ? (size_t)areas - OTHER_AREAS
                                                                     : most;
}

void vendor_print(const struct vendor *found)
{
    printf("libipccache %s on %s: ", ipccache_version(), vendor_name(found->id));
    text_print(stdout, found->device);
    printf(" (");
    text_print(stdout, found->version);
    printf("); %u CPUs on %u cores\n", system_cpus(), system_cores());
}

void vendor_json(const struct vendor *found, struct json *json)
{
    json_string(json, "version", ipccache_version());
    json_string(json, "backend", vendor_name(found->id));
    json_string(json, "runtime", found->version);
    json_string(json, "device", found->device);
    json_integer(json, "cpus", system_cpus());
    json_integer(json, "cores", system_cores());
}
