/* Runs groups of measurements, each in a process of its own, and reports their figures. */
#include "base/settings.h"
#include "bench.h"
#include "peers.h"
#include "tools/options.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    MAX_FIGURES = 256,
    GROUP_SECONDS = 100, /* after which it has hung */
    EXIT_MISSED = 3
};

enum runs_on {
    ON_HOST,
    ON_ANY,
    ON_GPU,
    ON_CUDA,
    ON_HIP
};

static const struct group {
    const char *name;
    void (*run)(void);
    enum runs_on runs_on;
} groups[] = {
    {"hit", bench_hit, ON_GPU},
    {"orders", bench_orders, ON_GPU},
    {"regions", bench_regions, ON_ANY},
    {"host", bench_host, ON_HOST},
    {"miss", bench_miss, ON_GPU},
    {"release", bench_release, ON_CUDA},
    {"return", bench_return, ON_GPU},
    {"cycles", bench_cycles, ON_GPU},
    {"stalls", bench_stalls, ON_CUDA},
    {"eviction", bench_eviction, ON_HOST},
    {"watch", bench_watch, ON_ANY},
    {"query", bench_query, ON_GPU},
    {"footprint", bench_footprint, ON_HOST},
    {"vmm", bench_vmm, ON_CUDA},
    {"copy", bench_copy, ON_CUDA},
    {"fences", bench_fences, ON_CUDA},
    {"cma", bench_cma, ON_HOST},
    {"scale", bench_scale, ON_ANY},
    {"hip", bench_hip, ON_HIP},
    {"views", bench_views, ON_HIP},
    {"baseline", bench_baseline, ON_ANY},
};
#define GROUP_COUNT (sizeof(groups) / sizeof(groups[0]))

/* Shared with the groups' processes, of which one writes at a time. */
static struct {
    size_t count;
    struct figure figures[MAX_FIGURES];
} * results;
static const struct group *running;
static struct vendor machine;
static bool quick, without_ucx;
const char *bench_builds[2];

void bench_report(struct figure figure)
{
    if (results->count == MAX_FIGURES)
        die("too many figures");
    figure.group = running->name;
    results->figures[results->count++] = figure;
}

size_t sized(size_t full, size_t quick_size)
{
    return quick ? quick_size : full;
}

ipccache_backend_t bench_backend(void)
{
    return machine.id;
}

const struct subject *bench_ucx(void)
{
    return machine.id == IPCCACHE_BACKEND_CUDA && !without_ucx ? peer_ucx : NULL;
}

ipccache_stats_t bench_stats(void)
{
    ipccache_stats_t stats;
    must(ipccache_stats(&stats, sizeof(stats)));
    return stats;
}

double since(uint64_t start)
{
    return (double)(clock_now() - start);
}

static void find_machine(void *arg)
{
    *(struct vendor *)arg = *vendor();
}

static void enter_group(void *arg)
{
    (void)arg;
    alarm(GROUP_SECONDS);
    vendor_choose(running->runs_on == ON_HOST ? IPCCACHE_BACKEND_HOST : machine.id);
    running->run();
}

/* NULL if this machine can run the group. */
static const char *lack_for(const struct group *group)
{
    if (group->run == bench_baseline && !(bench_builds[0] && bench_builds[1]))
        return "--old and --new";
    if (group->runs_on == ON_GPU && machine.id == IPCCACHE_BACKEND_HOST)
        return "a GPU";
    if (group->runs_on == ON_CUDA && machine.id != IPCCACHE_BACKEND_CUDA)
        return "CUDA";
    return group->runs_on == ON_HIP && machine.id != IPCCACHE_BACKEND_HIP ? "HIP" : NULL;
}

static bool run_group(const struct group *group)
{
    if (lack_for(group)) {
        printf("\n== %s: skipped, it needs %s\n", group->name, lack_for(group));
        return true;
    }
    running = group;
    size_t first = results->count;
    uint64_t start = clock_now();
    struct child *process = child_start();
    bool finished = child_begin(process, enter_group, NULL, 0) && child_finish(process);
    (finished ? child_stop : child_kill)(process);
    printf("\n== %s, on %s (%s)%s\n", group->name,
           vendor_name(group->runs_on == ON_HOST ? IPCCACHE_BACKEND_HOST : machine.id),
           text_time(since(start)).chars, finished ? "" : ": FAILED or hung");
    figures_print(results->figures + first, results->count - first, !quick);
    return finished;
}

static void write_json(FILE *file)
{
    struct json json = {.out = file};
    json_open(&json, NULL, '{');
    vendor_json(&machine, &json);
    json_open(&json, "figures", '[');
    for (size_t i = 0; i < results->count; i++)
        figure_json(&results->figures[i], !quick, &json);
    json_close(&json, ']');
    json_close(&json, '}');
    if (ferror(file) || fclose(file) != 0)
        die("cannot write the JSON: %s", strerror(errno));
}

static int results_summarize(unsigned failed)
{
    unsigned verdicts[VERDICT_UNKNOWN + 1] = {0};
    for (size_t i = 0; i < results->count && !quick; i++)
        verdicts[figure_verdict(&results->figures[i])]++;
    if (quick)
        printf("\nA quick run judges no target; %u groups failed.\n", failed);
    else
        printf("\n%u targets met, %u missed, %u not measured; %u groups failed.\n",
               verdicts[VERDICT_MET], verdicts[VERDICT_MISSED], verdicts[VERDICT_UNKNOWN], failed);
    if (failed > 0)
        return EXIT_FAILURE;
    return verdicts[VERDICT_MISSED] > 0 ? EXIT_MISSED : EXIT_SUCCESS;
}

static const struct command command = {
    .synopsis = "ipccache_targets [OPTION]... [GROUP]...",
    .summary = "Measure libipccache against its targets, beside the driver and other caches",
    .help =
        "  hit        hits and repeated exports, by threads and handles; their floor\n"
        "  orders     hits on 256 handles, by the order of their exports and their use\n"
        "  regions    exports from regions, and whole messages, beside UCX\n"
        "  host       the hit on host memory, beside mutex+uthash\n"
        "  miss       first opens, in bursts and isolated\n"
        "  release    a release beside a running kernel\n"
        "  return     how soon memory comes back after a free or a kill\n"
        "  cycles     sharing and freeing 60% of the GPU, over and over\n"
        "  stalls     launches, a waiting kernel and a capture during closes\n"
        "  eviction   hit rates with room for 100 mappings\n"
        "  watch      the free watch's CPU time and wake-ups\n"
        "  query      ipccache_query, beside the driver's query for an id\n"
        "  footprint  host memory for each mapping and thread\n"
        "  vmm        sharing VMM memory again, beside importing it again\n"
        "  copy       ipccache_read beside the bare device copy\n"
        "  fences     a stream's signal and wait, beside the driver's own calls\n"
        "  cma        ipccache_read beside process_vm_readv\n"
        "  scale      from 10,000 to 100,000 mappings\n"
        "  hip        the hit on HIP, beside the host back end and HIP's own calls\n"
        "  views      70,000 views of one HIP allocation, beside bare HIP\n"
        "  baseline   hits, misses and exports of one build of the library, beside another's\n\n"
        "  --quick      small and short, to see that it runs; judges nothing\n"
        "  --no-ucx     leave UCX out\n"
        "  --old DIR    for baseline: the folder of the libipccache.so.1 to compare with\n"
        "  --new DIR    for baseline: the folder of the one to judge\n"
        "  --json FILE  also write the figures there\n\n"
        "With no GROUP it runs them all, and needs the GPU to itself. The exit status is 1 if\n"
        "a group failed, else 3 if a target was missed.\n",
    .options = (const struct option[]){{"quick", no_argument, NULL, 'q'},
                                       {"no-ucx", no_argument, NULL, 'u'},
                                       {"old", required_argument, NULL, 'o'},
                                       {"new", required_argument, NULL, 'n'},
                                       {"json", required_argument, NULL, 'j'},
                                       OPTIONS_END},
};

static size_t find_group(const char *name)
{
    for (size_t i = 0; i < GROUP_COUNT; i++)
        if (strcmp(groups[i].name, name) == 0)
            return i;
    usage_error(&command, "unknown group '%s'", name);
}

ipccache_api_t bench_api;

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], CHILD_ARGUMENT) == 0) {
        child_serve(STDIN_FILENO);
        return EXIT_SUCCESS;
    }
    if (ipccache_dlopen(&bench_api, NULL, 1) != IPCCACHE_SUCCESS)
        die("%s", bench_api.error);
    const char *json_path = NULL;
    for (int option; (option = option_next(&command, argc, argv));) {
        quick |= option == 'q';
        without_ucx |= option == 'u';
        json_path = option == 'j' ? optarg : json_path;
        if (option == 'o' || option == 'n')
            bench_builds[option == 'n'] = optarg;
    }
    bool wanted[GROUP_COUNT] = {false};
    for (int i = optind; i < argc; i++)
        wanted[find_group(argv[i])] = true;
    FILE *json = json_path ? fopen(json_path, "we") : NULL;
    if (json_path && !json)
        die("cannot write %s: %s", json_path, strerror(errno));
    results =
        mmap(NULL, sizeof(*results), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (results == MAP_FAILED)
        die("out of memory");
    timer_round_ns = sized(timer_round_ns, CLOCK_MS / 10);

    vendor_choose(settings_get(SETTING_BACKEND));
    struct child *scout = child_start();
    child_call(scout, find_machine, &machine, sizeof(machine));
    child_stop(scout);
    vendor_print(&machine);

    unsigned failed = 0;
    for (size_t i = 0; i < GROUP_COUNT; i++)
        if (wanted[i] || optind == argc)
            failed += !run_group(&groups[i]);
    if (json)
        write_json(json);
    return results_summarize(failed);
}
