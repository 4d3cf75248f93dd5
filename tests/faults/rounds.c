/* The tests. Each starts itself again and again, until no call is left that has not had its turn.
 */
#include "round.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define LEDGER_VARIABLE "FAULTS_LEDGER"

enum {
    MOST_FAILURES = 25
};

static struct ledger *map_ledger(const char *path)
{
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    expect_zero(ftruncate(fd, sizeof(struct ledger)));
    void *ledger = mmap(NULL, sizeof(struct ledger), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    expect(ledger != MAP_FAILED);
    close(fd);
    return ledger;
}

static uint64_t number_from(const char *variable, uint64_t otherwise)
{
    const char *text = getenv(variable);
    return text && *text ? strtoull(text, NULL, 10) : otherwise;
}

/* Without its exit handler, or the call that removes them, a process has to leave its files. */
static bool may_leave_files(const struct fault *fault)
{
    return strcmp(fault->function, "atexit") == 0 || strcmp(fault->function, "unlinkat") == 0 ||
           strcmp(fault->function, "readlinkat") == 0;
}

static bool run_round(const char *test, const struct ledger *ledger)
{
    struct path home = scratch_path("round");
    struct path log = scratch_path("round/0.log");
    struct path files = scratch_path("round/ipccache");
    struct path env[] = {path_of(SCRATCH_VARIABLE "=%s", home.text),
                         path_of("IPCCACHE_DIR=%s", files.text),
                         path_of("DOUBLE_DIR=%s/double", home.text),
                         path_of(LEDGER_VARIABLE "=%s", scratch_path("ledger").text)};
    expect_zero(mkdir(home.text, 0700));
    pid_t pid =
        spawn(&(struct spawn){.role = "--test",
                              .argument = test,
                              .log = log.text,
                              .more_env = {env[0].text, env[1].text, env[2].text, env[3].text}});
    int status = 0;
    expect_eq(waitpid(pid, &status, 0), pid);
    bool tidy = may_leave_files(&ledger->last) || scratch_count_files(files.text) == 0;
    if (status != 0 || !tidy) {
        fprintf(stderr, "---- wait status %#x%s\n%s", (unsigned)status,
                status == 0 ? ", but files are left" : "", scratch_read(log.text));
        fputs(scratch_read(scratch_path("round/1.log").text), stderr);
    }
    scratch_remove(home.text);
    return status == 0 && tidy;
}

static void take_turns(const char *test, scenario *play, enum memory_kind kind)
{
    const char *path = getenv(LEDGER_VARIABLE);
    if (path) {
        /* With GDRCopy for one kind, both routes of a short copy have their turns. */
        if (kit_has(CAP_CUDA | CAP_DOUBLE) && kind == MEMORY_DEVICE)
            expect(dlopen(GDR_DOUBLE_PATH, RTLD_NOW));
        round_play(map_ledger(path), play, kind);
        return;
    }
    struct ledger *ledger = map_ledger(scratch_path("ledger").text);
    ledger->stride = number_from("FAULTS_STRIDE", test_rounds(kit_has(CAP_HOST) ? 8 : 48, 1));
    ledger->seed = number_from("FAULTS_SEED", 1);
    expect(ledger->stride > 0);
    unsigned faults = 0;
    unsigned failures = 0;
    do {
        ledger->last = (struct fault){0};
        failures += !run_round(test, ledger);
        faults += *ledger->last.function != '\0';
    } while (*ledger->last.function && failures < MOST_FAILURES);
    fprintf(stderr, "%u faults, %u rounds failed\n", faults, failures);
    expect_zero(failures);
    expect(faults > 0 || ledger->stride > 1);
}

#define TESTS(what, kind, capabilities)                                                            \
    TEST(an_owner_of_##what##_survives_each_fault, .needs = (capabilities))                        \
    {                                                                                              \
        take_turns(__func__, play_owner, kind);                                                    \
    }                                                                                              \
    TEST(a_holder_of_##what##_survives_each_fault, .needs = (capabilities))                        \
    {                                                                                              \
        take_turns(__func__, play_holder, kind);                                                   \
    }

TESTS(host_memory, MEMORY_HOST, CAP_HOST)
TESTS(plain_memory, MEMORY_PLAIN, 0)
TESTS(device_memory, MEMORY_DEVICE, CAP_GPU)
TESTS(vmm_memory, MEMORY_VMM, CAP_VMM)
TESTS(fabric_memory, MEMORY_VMM_FABRIC, CAP_FABRIC)
TESTS(pool_memory, MEMORY_POOL, CAP_POOLS)

TEST(the_callbacks_survive_each_fault, .needs = CAP_HOST)
{
    take_turns(__func__, play_listener, MEMORY_HOST);
}

TEST(fences_survive_each_fault)
{
    take_turns(__func__, play_fences, MEMORY_HOST);
}

TEST(a_listing_survives_each_fault, .needs = CAP_HOST)
{
    take_turns(__func__, play_listed, MEMORY_HOST);
}

#define FOREIGN_TEST(what, kind, capabilities)                                                     \
    TEST(a_foreign_##what##_survives_each_fault, .needs = (capabilities))                          \
    {                                                                                              \
        if ((kind) != MEMORY_DEVICE && !getenv(LEDGER_VARIABLE))                                   \
            peer_need_pidfds(peer_start());                                                        \
        take_turns(__func__, play_foreign, kind);                                                  \
    }

FOREIGN_TEST(legacy_handle, MEMORY_DEVICE, CAP_GPU | CAP_RAW_IPC | CAP_UNTRACKED)
FOREIGN_TEST(chunk, MEMORY_VMM, CAP_VMM)
FOREIGN_TEST(pool_pointer, MEMORY_POOL, CAP_POOLS | CAP_POOL_KIND)
