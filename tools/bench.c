/* `ipccache bench`: the time of a hit, a miss and an export, beside the driver's own calls. */
#include "base/clock.h"
#include "base/settings.h"
#include "tools/commands.h"
#include "tools/measure/batch.h"
#include "tools/measure/system.h"
#include "tools/measure/timer.h"
#include "tools/measure/vendor.h"
#include "tools/table.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_LIST = 16,
    MAX_HANDLES = 1000000,
    MISSES = 16,          /* for each thread, to take a median of */
    DEFAULT_THREADS = 16, /* at most */
    WAYS = 3
};

enum operation {
    HIT,
    MISS,
    EXPORT,
    OPERATIONS
};

static const char *const operation_names[OPERATIONS] = {"hit", "miss", "export"};
static const struct subject *const ways[WAYS] = {&subject_explicit, &subject_native,
                                                 &subject_driver};
static const char *const way_keys[WAYS] = {"descriptor_ns", "native_ns", "driver_ns"};

struct list {
    unsigned values[MAX_LIST];
    size_t count;
};

/* So many threads, with so many handles each. */
struct row {
    unsigned threads, handles;
    double ns[OPERATIONS][WAYS];
};

static struct list parse_list(const struct command *command, const char *what, char *text,
                              unsigned most)
{
    struct list list = {0};
    for (const char *item; (item = strsep(&text, ","));) {
        if (list.count == MAX_LIST)
            usage_error(command, "%s takes at most %d numbers", what, MAX_LIST);
        list.values[list.count++] = option_number(command, what, item, most);
    }
    return list;
}

static void measure_way(struct child *owner, struct row *row, unsigned way)
{
    size_t count = (size_t)row->threads * row->handles;
    struct batch batch = batch_new(owner, ways[way], count, BATCH_SMALL);
    batch_touch(&batch);
    row->ns[HIT][way] = batch_time_cycle(&batch, row->threads, row->handles, BATCH_APART);

    /* The misses come while those mappings are in the cache. */
    struct batch fresh = batch_new(owner, ways[way], (size_t)MISSES * row->threads, BATCH_BLOCK);
    row->ns[MISS][way] = batch_time_first(&fresh, row->threads, MISSES);
    batch_free(&fresh);
    batch_free(&batch);

    batch = batch_new(NULL, ways[way], count, BATCH_SMALL);
    row->ns[EXPORT][way] = batch_time_share(&batch, row->threads, row->handles, BATCH_APART);
    batch_free(&batch);
}

static void measure_row(struct child *owner, struct row *row)
{
    size_t most = vendor_most_buffers();
    bool fits = (size_t)row->threads * (row->handles + MISSES) <= most;
    if (!fits)
        complain("%u x %u handles are left out: `ulimit -n` and vm.max_map_count allow %zu buffers",
                 row->threads, row->handles, most);
    for (unsigned way = 0; way < WAYS; way++) {
        row->ns[HIT][way] = row->ns[MISS][way] = row->ns[EXPORT][way] = NAN;
        if (fits && (ways[way] != &subject_driver || vendor_tools()->open))
            measure_way(owner, row, way);
    }
}

static void print_table(const struct row *rows, size_t count)
{
    vendor_print(vendor());
    putchar('\n');
    struct table table = {.alignment = "lrrrrr"};
    table_row(&table, "OPERATION|THREADS|HANDLES|DESCRIPTOR|NATIVE HANDLE|DRIVER");
    for (unsigned operation = 0; operation < OPERATIONS; operation++) {
        for (const struct row *row = rows; row < rows + count; row++) {
            table_cell(&table, "%s", operation_names[operation]);
            table_cell(&table, "%u", row->threads);
            table_cell(&table, "%u", row->handles);
            for (unsigned way = 0; way < WAYS; way++) {
                double ns = row->ns[operation][way];
                table_cell(&table, "%s", isnan(ns) ? "-" : text_time(ns).chars);
            }
        }
    }
    table_print(&table);
    if (!vendor_tools()->open)
        printf("\nThis back end has no open call that works without the library.\n");
}

static void print_json(const struct row *rows, size_t count)
{
    struct json json = {.out = stdout};
    json_open(&json, NULL, '{');
    vendor_json(vendor(), &json);
    json_open(&json, "results", '[');
    for (unsigned operation = 0; operation < OPERATIONS; operation++) {
        for (const struct row *row = rows; row < rows + count; row++) {
            json_open(&json, NULL, '{');
            json_string(&json, "operation", operation_names[operation]);
            json_integer(&json, "threads", row->threads);
            json_integer(&json, "handles", row->handles);
            for (unsigned way = 0; way < WAYS; way++)
                json_number(&json, way_keys[way], row->ns[operation][way]);
            json_close(&json, '}');
        }
    }
    json_close(&json, ']');
    json_close(&json, '}');
}

static int bench_main(const struct command *command, int argc, char **argv)
{
    struct list threads = {0};
    struct list handles = {{100, 10000}, 2};
    for (unsigned count = 1; count <= system_cpus() && count <= DEFAULT_THREADS; count *= 2)
        threads.values[threads.count++] = count;
    bool json = false;
    for (int option; (option = option_next(command, argc, argv));) {
        if (option == 't')
            threads = parse_list(command, "--threads", optarg, TIMER_MAX_THREADS);
        else if (option == 'n')
            handles = parse_list(command, "--handles", optarg, MAX_HANDLES);
        else if (option == 'r')
            timer_round_ns = option_milliseconds(command, "--round", optarg) * CLOCK_MS;
        else
            json = true;
    }
    option_no_operands(command, argc, argv);

    struct row rows[2 * MAX_LIST];
    size_t count = 0;
    for (size_t i = 0; i < threads.count; i++)
        rows[count++] = (struct row){.threads = threads.values[i], .handles = 1};
    for (size_t i = 0; i < handles.count; i++)
        rows[count++] = (struct row){.threads = 1, .handles = handles.values[i]};

    vendor_choose(settings_get(SETTING_BACKEND));
    struct child *owner = child_start();
    for (size_t i = 0; i < count; i++)
        measure_row(owner, &rows[i]);
    child_stop(owner);
    (json ? print_json : print_table)(rows, count);
    return EXIT_SUCCESS;
}

const struct command command_bench = {
    .name = "bench",
    .synopsis = "ipccache bench [--json] [--threads N,...] [--handles N,...] [--round TIME]",
    .summary = "Time a hit, a miss and an export, beside the driver's own calls",
    .help = "A second process owns the buffers, on device 0 of the first GPU back end found, or\n"
            "in host memory; IPCCACHE_BACKEND chooses. Times are medians, per call and thread.\n\n"
            "  hit     acquire + release, open + close, or the driver's open + close\n"
            "  miss    the first acquire or open of a 2 MiB buffer\n"
            "  export  a repeated ipc_handle_export, ipc_handle_get, or the driver's get\n\n"
            "  --threads N,...  threads, with a handle each (default: 1, 2, 4... up to 16 CPUs)\n"
            "  --handles N,...  handles that one thread uses in turn (default: 100,10000)\n"
            "  --round TIME     length of each of the 9 rounds (default: 10ms)\n"
            "  --json           print JSON\n",
    .options = (const struct option[]){{"json", no_argument, NULL, 'j'},
                                       {"threads", required_argument, NULL, 't'},
                                       {"handles", required_argument, NULL, 'n'},
                                       {"round", required_argument, NULL, 'r'},
                                       OPTIONS_END},
    .run = bench_main,
};
