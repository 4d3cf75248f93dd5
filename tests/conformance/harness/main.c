/* The command line, and the roles in which the program starts itself. */
#include "harness/runner.h"
#include "harness/teardown.h"

#include <errno.h>
#include <fnmatch.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

enum {
    EXIT_USAGE = 2
};

static struct test *tests;

#ifdef __SANITIZE_THREAD__
/* The library starts threads in a forked child. */
const char *__tsan_default_options(void)
{
    return "die_after_fork=0:halt_on_error=1";
}
#endif

void test_add(struct test *test)
{
    DL_APPEND(tests, test);
}

unsigned long test_rounds(unsigned long quick, unsigned long full)
{
    const char *value = getenv("CONFORMANCE_FULL");
    return value && strcmp(value, "1") == 0 ? full : quick;
}

static void be_probe(const char *unused)
{
    (void)unused;
    puts(kit_start());
    FILE *file = fopen(scratch_path("capabilities").text, "we");
    expect(file);
    fprintf(file, "%u %u", kit_capabilities(), kit->probe ? kit->probe() : 0);
    expect_zero(fclose(file));
}

static void be_test(const char *name)
{
    const struct test *test = tests;
    while (test && strcmp(test->name, name) != 0)
        test = test->next;
    expect(test);
    spawn_settle(&test->in);
    if (!test->in.no_vendor)
        kit_start();
    teardown_note_start(!test->in.no_vendor);
    test->run();
    teardown();
}

static void be_peer(const char *unused)
{
    (void)unused;
    peer_serve();
}

static bool play_role(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*play)(const char *argument);
    } roles[] = {{"--probe", be_probe}, {"--test", be_test}, {"--peer", be_peer}};
    for (size_t i = 0; argc >= 3 && i < COUNT_OF(roles); i++) {
        if (strcmp(argv[1], roles[i].name) == 0 && kit_choose(argv[2])) {
            roles[i].play(argv[3]);
            return true;
        }
    }
    return false;
}

static void keep_matching(char **patterns)
{
    struct test *all = tests;
    struct test *test;
    struct test *following;
    tests = NULL;
    DL_FOREACH_SAFE (all, test, following) {
        bool wanted = !*patterns;
        for (char **pattern = patterns; *pattern; pattern++)
            wanted |= fnmatch(*pattern, test->name, FNM_EXTMATCH) == 0;
        if (wanted)
            test_add(test);
    }
}

static int usage(FILE *stream, int status)
{
    fprintf(stream,
            "usage: %s [OPTION...] host|cuda|hip|ze [PATTERN...]\n"
            "Runs the tests whose names match a shell pattern, or all. Exits with 77 if there is\n"
            "no such device.\n"
            "  -d, --double   the driver is a test double\n"
            "  -j, --jobs=N   run N tests at a time\n"
            "  -l, --list     print the tests' names\n"
            "  -v, --verbose  print each test's output and time\n",
            program_invocation_short_name);
    return status;
}

int main(int argc, char **argv)
{
    static const struct option known[] = {
        {"double", no_argument, NULL, 'd'}, {"jobs", required_argument, NULL, 'j'},
        {"list", no_argument, NULL, 'l'},   {"verbose", no_argument, NULL, 'v'},
        {"help", no_argument, NULL, 'h'},   {0}};
    if (play_role(argc, argv))
        return EXIT_SUCCESS;

    struct run_options options = {0};
    bool list = false;
    for (int option; (option = getopt_long(argc, argv, "dj:lvh", known, NULL)) != -1;) {
        if (option == 'j')
            options.jobs = (unsigned)strtoul(optarg, NULL, 10);
        if (option == 'h')
            return usage(stdout, EXIT_SUCCESS);
        if (option == '?' || (option == 'j' && options.jobs == 0))
            return usage(stderr, EXIT_USAGE);
        options.on_double |= option == 'd';
        options.verbose |= option == 'v';
        list |= option == 'l';
    }
    if (optind == argc || !kit_choose(argv[optind]))
        return usage(stderr, EXIT_USAGE);
    keep_matching(argv + optind + 1);
    if (!tests) {
        fputs("no test has such a name; --list prints them\n", stderr);
        return EXIT_USAGE;
    }
    if (!list)
        return runner_run(tests, &options);
    for (const struct test *test = tests; test; test = test->next)
        puts(test->name);
    return EXIT_SUCCESS;
}
