/* `ipccache info`: the back ends, their devices and the settings. */
#include "backend/host/xpmem.h"
#include "base/settings.h"
#include "tools/child.h"
#include "tools/commands.h"
#include "tools/json.h"
#include "tools/measure/vendor.h"
#include "tools/table.h"

#include <stdlib.h>
#include <string.h>

struct device {
    char name[128];
    size_t free_bytes, total_bytes;
    int error; /* the vendor's code, if it would not say */
};

struct finding {
    ipccache_backend_t id;
    int device_count;
    char detail[ERROR_TEXT_SIZE]; /* the version, or why it cannot be used */
    struct device devices[BACKEND_MAX_DEVICES];
};

static void xpmem_examine(struct finding *host)
{
    xpmem_load();
    const char *lack = xpmem_lack();
    size_t used = strlen(host->detail);
    snprintf(host->detail + used, sizeof(host->detail) - used, "; %s%s",
             lack ? "no XPMEM: " : "XPMEM maps plain memory", lack ? lack : "");
}

static void backend_examine(void *arg)
{
    struct finding *found = arg;
    const struct backend_tools *tools = backend_tools(found->id);
    if (!tools) {
        snprintf(found->detail, sizeof(found->detail), "not part of this build");
        return;
    }
    int count = tools->start(found->detail, sizeof(found->detail));
    const struct backend *backend = backend_listed(found->id);
    if (count > 0 && backend->probe() != IPCCACHE_SUCCESS) {
        snprintf(found->detail, sizeof(found->detail), "%s", error_last()->text);
        return;
    }
    if (found->id == IPCCACHE_BACKEND_HOST)
        xpmem_examine(found);
    found->device_count = count < BACKEND_MAX_DEVICES ? count : BACKEND_MAX_DEVICES;
    for (int i = 0; i < found->device_count; i++) {
        struct device *device = &found->devices[i];
        device->error = tools->device_name(i, device->name, sizeof(device->name));
        if (!device->error)
            device->error = tools->set_device(i);
        if (!device->error)
            device->error = tools->memory_free(&device->free_bytes, &device->total_bytes);
    }
}

/* Each vendor's runtime starts in a child of its own, so that its crash can be reported. */
static void backends_examine(struct finding findings[BACKEND_COUNT])
{
    for (unsigned id = 0; id < BACKEND_COUNT; id++) {
        struct finding *found = &findings[id];
        found->id = (ipccache_backend_t)id;
        struct child *child = child_start();
        if (!child_begin(child, backend_examine, found, sizeof(*found)) || !child_finish(child)) {
            *found = (struct finding){.id = (ipccache_backend_t)id,
                                      .detail = "its runtime crashed while starting"};
        }
        child_kill(child);
    }
}

static void print_tables(const struct finding findings[BACKEND_COUNT])
{
    printf("libipccache %s\n\n", ipccache_version());
    struct table table = {.alignment = "lll"};
    table_row(&table, "BACK END|STATE|DETAIL");
    for (const struct finding *found = findings; found < findings + BACKEND_COUNT; found++) {
        table_cell(&table, "%s", vendor_name(found->id));
        table_cell(&table, "%s", found->device_count > 0 ? "available" : "missing");
        table_cell(&table, "%s", found->detail);
        for (int i = 0; i < found->device_count; i++) {
            const struct device *device = &found->devices[i];
            table_cell(&table, "%s", "");
            table_cell(&table, "device %d", i);
            if (device->error)
                table_cell(&table, "%s (the driver gives error %d)", device->name, device->error);
            else
                table_cell(&table, "%s, %s free of %s", device->name,
                           text_bytes((double)device->free_bytes).chars,
                           text_bytes((double)device->total_bytes).chars);
        }
    }
    table_print(&table);

    putchar('\n');
    table_row(&table, "SETTING|VALUE|ORIGIN");
    for (enum setting setting = 0; setting < SETTING_COUNT; setting++) {
        struct setting_info info;
        settings_describe(setting, &info);
        table_cell(&table, "IPCCACHE_%s", info.name);
        table_cell(&table, "%s", info.value);
        table_cell(&table, "%s", info.origin);
    }
    table_print(&table);
}

static void print_json_backend(struct json *json, const struct finding *found)
{
    json_open(json, NULL, '{');
    json_string(json, "name", vendor_name(found->id));
    json_bool(json, "available", found->device_count > 0);
    json_string(json, "detail", found->detail);
    json_open(json, "devices", '[');
    for (int i = 0; i < found->device_count; i++) {
        const struct device *device = &found->devices[i];
        json_open(json, NULL, '{');
        json_integer(json, "ordinal", (uint64_t)i);
        json_string(json, "name", device->name);
        if (device->error) {
            json_integer(json, "driver_error", (unsigned)device->error);
        } else {
            json_integer(json, "free_bytes", device->free_bytes);
            json_integer(json, "total_bytes", device->total_bytes);
        }
        json_close(json, '}');
    }
    json_close(json, ']');
    json_close(json, '}');
}

static void print_json(const struct finding findings[BACKEND_COUNT])
{
    struct json json = {.out = stdout};
    json_open(&json, NULL, '{');
    json_string(&json, "version", ipccache_version());
    json_open(&json, "backends", '[');
    for (unsigned id = 0; id < BACKEND_COUNT; id++)
        print_json_backend(&json, &findings[id]);
    json_close(&json, ']');
    json_open(&json, "settings", '{');
    for (enum setting setting = 0; setting < SETTING_COUNT; setting++) {
        struct setting_info info;
        settings_describe(setting, &info);
        json_open(&json, info.name, '{');
        json_string(&json, "value", info.value);
        json_string(&json, "origin", info.origin);
        json_string(&json, "default", info.default_text);
        json_string(&json, "accepts", info.forms);
        json_string(&json, "help", info.help);
        json_close(&json, '}');
    }
    json_close(&json, '}');
    json_close(&json, '}');
}

static void print_markdown_cell(const char *text)
{
    putchar(' ');
    for (; *text; text++) {
        if (strchr("|<*", *text))
            putchar('\\');
        putchar(*text);
    }
    printf(" |");
}

/* The output does not depend on this machine or its environment. */
static void print_markdown(void)
{
    printf("| Variable | Default | Accepts | Meaning |\n|---|---|---|---|\n");
    for (enum setting setting = 0; setting < SETTING_COUNT; setting++) {
        struct setting_info info;
        settings_describe(setting, &info);
        printf("| `IPCCACHE_%s` |", info.name);
        print_markdown_cell(info.default_text);
        print_markdown_cell(info.forms);
        print_markdown_cell(info.help);
        putchar('\n');
    }
}

static int info_main(const struct command *command, int argc, char **argv)
{
    int format = 0;
    for (int option; (option = option_next(command, argc, argv)); format = option)
        if (format && format != option)
            usage_error(command, "--json and --markdown exclude each other");
    option_no_operands(command, argc, argv);
    if (format == 'm') {
        print_markdown();
        return EXIT_SUCCESS;
    }
    (void)settings_get(SETTING_LOG); /* Warns of bad values now, and not again in each process. */
    static struct finding findings[BACKEND_COUNT];
    backends_examine(findings);
    if (format == 'j')
        print_json(findings);
    else
        print_tables(findings);
    return EXIT_SUCCESS;
}

const struct command command_info = {
    .name = "info",
    .synopsis = "ipccache info [--json | --markdown]",
    .summary = "Show the back ends, their devices and the settings",
    .help = "A missing back end is shown with the reason, and a setting with its origin.\n\n"
            "  --json      print JSON, which also explains each setting\n"
            "  --markdown  print only the reference table of the settings\n",
    .options = (const struct option[]){{"json", no_argument, NULL, 'j'},
                                       {"markdown", no_argument, NULL, 'm'},
                                       OPTIONS_END},
    .run = info_main,
};
