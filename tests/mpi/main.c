/* The command line. Each scenario prints a JSON object on a line of its own. */
#include "job.h"

#include <getopt.h>
#include <stdarg.h>
#include <string.h>

struct job job = {.messages = 2000, .kernel_ms = 300, .wait_ms = 1000, .slack_mib = 64};

static const struct scenario {
    const char *name;
    void (*run)(void);
    const char *help;
} scenarios[] = {
    {"offsets", scenario_offsets, "messages from and to odd offsets of large and small buffers"},
    {"reuse", scenario_reuse, "each buffer is freed, and the next takes its address"},
    {"fork", scenario_fork, "messages before and after a fork"},
    {"self", scenario_self, "each rank sends to itself"},
    {"window", scenario_window, "each rank puts into the other's window"},
    {"vmm", scenario_vmm, "messages from one VMM chunk, and from two"},
    {"pool", scenario_pool, "messages from a pool that can be exported, and one that cannot"},
    {"free", scenario_free, "frees 8 x 1 GiB; waits --wait-ms for all but --slack-mib to return"},
    {"reallocate", scenario_reallocate, "frees 60% of the free memory and allocates it again"},
    {"latency", scenario_latency, "times --messages of 256 KiB, from 16 buffers in turn"},
    {"kernel", scenario_kernel, "messages and a free beside a kernel of at most --kernel-ms"},
};
#define SCENARIO_COUNT (sizeof(scenarios) / sizeof(*scenarios))

static const struct scenario *running;

void job_report(const char *format, ...)
{
    if (!job.sends)
        return;
    char fields[256];
    va_list args;
    va_start(args, format);
    vsnprintf(fields, sizeof(fields), format, args);
    va_end(args);
    printf("{\"scenario\": \"%s\", %s}\n", running->name, fields);
    fflush(stdout);
}

static _Noreturn void usage(void)
{
    fputs("usage: mpirun -n 2 mpi_job [--OPTION=NUMBER]... SCENARIO...\n", stderr);
    for (size_t i = 0; i < SCENARIO_COUNT; i++)
        fprintf(stderr, "  %-11s %s\n", scenarios[i].name, scenarios[i].help);
    exit(2);
}

static const struct scenario *find_scenario(const char *name)
{
    for (size_t i = 0; i < SCENARIO_COUNT; i++)
        if (strcmp(scenarios[i].name, name) == 0)
            return &scenarios[i];
    usage();
}

static void read_options(int argc, char **argv)
{
    static const struct option options[] = {{"messages", required_argument, NULL, 0},
                                            {"kernel-ms", required_argument, NULL, 0},
                                            {"wait-ms", required_argument, NULL, 0},
                                            {"slack-mib", required_argument, NULL, 0},
                                            {0}};
    long *const values[] = {&job.messages, &job.kernel_ms, &job.wait_ms, &job.slack_mib};
    for (int index = 0, option; (option = getopt_long(argc, argv, "", options, &index)) != -1;) {
        if (option != 0)
            usage();
        char *end = NULL;
        *values[index] = strtol(optarg, &end, 10);
        if (*end != '\0' || *values[index] <= 0)
            usage();
    }
    if (optind == argc)
        usage();
}

int main(int argc, char **argv)
{
    read_options(argc, argv);
    int first = optind;
    int ranks = 0;
    cuda_start();
    MUST(MPI_Init(NULL, NULL));
    MUST(MPI_Comm_size(MPI_COMM_WORLD, &ranks));
    MUST(MPI_Comm_rank(MPI_COMM_WORLD, &job.rank));
    if (ranks != 2)
        usage();
    job.sends = job.rank == SENDER;
    MUST(cuStreamCreate(&job.stream, CU_STREAM_NON_BLOCKING));
    for (int i = first; i < argc; i++) {
        running = find_scenario(argv[i]);
        running->run();
        barrier();
    }
    MUST(MPI_Finalize());
    return EXIT_SUCCESS;
}
