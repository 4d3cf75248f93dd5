/* The runner never calls the library or a vendor: it starts each test, and judges what it left. */
#include "harness/runner.h"

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#include <utlist.h>

#include <cmocka.h>

enum {
    DEADLINE_SECONDS = 100,
    FULL_DEADLINE_SECONDS = 3600,
    JOBS_MIN = 4, /* tests spend much of their time waiting */
    JOBS_MAX = 8
};

struct job {
    const struct test *test;
    const char *lack; /* why it is skipped */
    struct path scratch;
    pid_t pid; /* while it runs */
    uint64_t started_ms, took_ms;
    long cpu_ms; /* with that of the processes that it has waited for */
    bool done, late;
    int status;
};

static struct run_options options;
static struct path root;
static struct job *jobs;
static size_t job_count, next_job;
static unsigned capabilities;

static void job_start(struct job *job, const char *role)
{
    static unsigned number;
    job->scratch = path_of("%s/%u", root.text, number++);
    expect_zero(mkdir(job->scratch.text, 0700));
    struct path log = path_of("%s/0.log", job->scratch.text);
    struct path scratch = path_of(SCRATCH_VARIABLE "=%s", job->scratch.text);
    struct path library = path_of("IPCCACHE_DIR=%s/ipccache", job->scratch.text);
    struct path machine = path_of("DOUBLE_DIR=%s/double", job->scratch.text);
    job->started_ms = now_ms();
    job->pid = spawn(&(struct spawn){.role = role,
                                     .argument = job->test->name,
                                     .log = log.text,
                                     .leads_group = true,
                                     .more_env = {scratch.text, library.text, machine.text},
                                     .surroundings = job->test->in});
    if (job->pid < 0) {
        job->lack = "this machine allows no pid namespace";
        job->done = true;
    }
}

static long ms_of(struct timeval time)
{
    return time.tv_sec * 1000 + time.tv_usec / 1000;
}

static void job_collect(struct job *job)
{
    unsigned seconds = job->test->seconds;
    if (seconds == 0)
        seconds = (unsigned)test_rounds(DEADLINE_SECONDS, FULL_DEADLINE_SECONDS);
    siginfo_t info = {0};
    /* Until the leader is reaped, the group's number cannot pass to someone else. */
    expect_zero(waitid(P_PID, (id_t)job->pid, &info, WEXITED | WNOHANG | WNOWAIT));
    job->took_ms = now_ms() - job->started_ms;
    job->late = info.si_pid == 0;
    if (job->late && job->took_ms < seconds * UINT64_C(1000))
        return;
    kill(-job->pid, SIGKILL);
    struct rusage usage = {0};
    wait4(job->pid, &job->status, 0, &usage);
    job->cpu_ms = ms_of(usage.ru_utime) + ms_of(usage.ru_stime);
    job->done = true;
}

static bool runs_alone(const struct job *job)
{
    return job->test->alone && (capabilities & (CAP_GPU | CAP_DOUBLE)) == CAP_GPU;
}

static void jobs_advance(void)
{
    unsigned running = 0;
    bool device_taken = false;
    for (struct job *job = jobs; job < jobs + next_job; job++) {
        if (!job->done)
            job_collect(job);
        running += !job->done;
        device_taken |= !job->done && runs_alone(job);
    }
    for (; next_job < job_count; next_job++) {
        struct job *job = &jobs[next_job];
        if (job->done)
            continue;
        if (device_taken || running >= (runs_alone(job) ? 1 : options.jobs))
            break;
        job_start(job, "--test");
        running++;
        device_taken = runs_alone(job);
    }
}

static const char *output_of(const struct job *job, unsigned process)
{
    return scratch_read(path_of("%s/%u.log", job->scratch.text, process).text);
}

static bool has_process(const struct job *job, unsigned process)
{
    return access(path_of("%s/%u.log", job->scratch.text, process).text, F_OK) == 0;
}

static void print_output(const struct job *job)
{
    fflush(stdout);
    for (unsigned process = 0; has_process(job, process); process++) {
        const char *output = output_of(job, process);
        if (*output && process)
            fprintf(stderr, "peer %u: ", process);
        fputs(output, stderr);
    }
}

/* NULL if it passed. */
static const char *job_judge(const struct job *job)
{
    if (job->late)
        return "it ran past its deadline";
    if (WIFSIGNALED(job->status))
        return strsignal(WTERMSIG(job->status));
    if (WEXITSTATUS(job->status) != 0)
        return "a check failed";
    /* A process that the test killed gives no exit status to go by. */
    for (unsigned process = 0; has_process(job, process); process++) {
        const char *output = output_of(job, process);
        if (strstr(output, "Sanitizer") || strstr(output, ": runtime error: "))
            return "a sanitizer reported an error";
        if (strstr(output, "double: violation"))
            return "the double saw a violation";
    }
    if (scratch_count_files(path_of("%s/ipccache", job->scratch.text).text) != 0)
        return "files are left in IPCCACHE_DIR";
    return NULL;
}

static bool ended_skipped(const struct job *job)
{
    return WIFEXITED(job->status) && WEXITSTATUS(job->status) == EXIT_SKIPPED;
}

static void job_report(void **state)
{
    const struct job *job = *state;
    for (jobs_advance(); !job->done; jobs_advance())
        sleep_ms(2);
    if (job->lack) {
        print_message("%s\n", job->lack);
        skip();
        return;
    }
    const char *fault = job_judge(job);
    if (fault || options.verbose)
        print_output(job);
    if (options.verbose)
        print_message("%llu ms, %ld of CPU\n", (unsigned long long)job->took_ms, job->cpu_ms);
    scratch_remove(job->scratch.text);
    if (ended_skipped(job))
        skip();
    else if (fault)
        fail_msg("%s", fault);
}

/* Asks a process what the target can do. Gives 0, or the program's exit status. */
static int target_probe(void)
{
    struct job job = {.test = &(struct test){.name = "probe"}};
    job_start(&job, "--probe");
    for (job_collect(&job); !job.done; job_collect(&job))
        sleep_ms(2);
    printf("%s: ", kit->name);
    print_output(&job);
    if (ended_skipped(&job))
        return options.on_double ? EXIT_FAILURE : EXIT_SKIPPED;
    if (job_judge(&job))
        return EXIT_FAILURE;
    const char *text = scratch_read(path_of("%s/capabilities", job.scratch.text).text);
    char *probed = NULL;
    capabilities = (unsigned)strtoul(text, &probed, 10);
    capabilities |= (unsigned)strtoul(probed, NULL, 10);
    expect_zero(setenv(KIT_PROBED_VARIABLE, probed, 1));
    if (options.on_double == !(capabilities & CAP_DOUBLE)) {
        fputs(options.on_double ? "--double was given, but the driver is no double\n"
                                : "the driver is a double: pass --double\n",
              stderr);
        return EXIT_FAILURE;
    }
    return 0;
}

static int compare_alone(const struct test *a, const struct test *b)
{
    return a->alone - b->alone;
}

static int run_all(struct test *tests)
{
    const struct test *test;
    DL_SORT(tests, compare_alone);
    DL_COUNT(tests, test, job_count);
    expect(job_count > 0);
    struct CMUnitTest *units = calloc(job_count, sizeof(*units));
    jobs = calloc(job_count, sizeof(*jobs));
    expect(units && jobs);
    size_t i = 0;
    DL_FOREACH (tests, test) {
        const char *lack = kit_lack(test->needs, capabilities);
        jobs[i] = (struct job){.test = test, .lack = lack, .done = lack != NULL};
        units[i] = (struct CMUnitTest){
            .name = test->name, .test_func = job_report, .initial_state = &jobs[i]};
        i++;
    }
    int failures = _cmocka_run_group_tests(kit->name, units, job_count, NULL, NULL);
    free(units);
    return failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* The user's settings would change what the tests expect. */
static void drop_settings(void)
{
    static const char prefix[] = "IPCCACHE_";
    for (size_t i = 0; environ[i];) {
        int length = (int)strcspn(environ[i], "=");
        if (strncmp(environ[i], prefix, strlen(prefix)) == 0 && environ[i][length])
            unsetenv(path_of("%.*s", length, environ[i]).text);
        else
            i++;
    }
}

int runner_run(struct test *tests, const struct run_options *chosen)
{
    options = *chosen;
    if (options.jobs == 0) {
        long half = sysconf(_SC_NPROCESSORS_ONLN) / 2;
        options.jobs = half < JOBS_MIN ? JOBS_MIN : half > JOBS_MAX ? JOBS_MAX : (unsigned)half;
    }
    drop_settings();
    const char *temporary = getenv("TMPDIR");
    root = path_of("%s/conformance-XXXXXX", temporary && *temporary ? temporary : "/tmp");
    expect(mkdtemp(root.text));
    int status = target_probe();
    if (status == 0)
        status = run_all(tests);
    scratch_remove(root.text);
    return status;
}
